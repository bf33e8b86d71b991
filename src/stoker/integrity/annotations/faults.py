"""What can be wrong with annotations, in the report's words."""

from stoker.integrity.log import Fault

#: This many images that all lack objects are no chance.
MANY_BLANK = 10

DAMAGED = Fault(
    "unreadable",
    "error",
    "annotation file",
    "that can't be read",
    "Export them again, or leave their images out.",
)
MALFORMED = Fault(
    "bad-targets", "error", "image", "with a malformed annotation", "Correct or remove those."
)
EMPTY_BOX = Fault(
    "bad-targets",
    "error",
    "image",
    "with an empty box",
    "Remove those boxes: they make the loss NaN, or stop the training.",
)
OUTSIDE_BOX = Fault(
    "bad-targets",
    "error",
    "image",
    "with a box that lies mostly outside the image",
    "Correct those boxes. If the images were resized or cropped, do the same to the boxes.",
)
OVERHANGING_BOX = Fault(
    "bad-targets",
    "warning",
    "image",
    "with a box that reaches outside the image",
    "Clip the boxes to the image, unless they are meant to cover hidden parts.",
)
UNKNOWN_CLASS = Fault(
    "bad-targets",
    "error",
    "image",
    "with a class that is not in the list of classes",
    "Correct the annotations, or add the class to the list.",
)
RESPELLED_CLASS = Fault(
    "bad-targets",
    "warning",
    "image",
    "with a class that is spelled differently elsewhere",
    "Spell each class one way, or it counts as two.",
)
UNTRAINED_CLASS = Fault(
    "class-mismatch",
    "warning",
    "image",
    "with a class that training never shows",
    "Correct the class, or move some of its images to training.",
)
REPEATED_ID = Fault(
    "bad-targets",
    "error",
    "annotation file",
    "with an id that is used twice",
    "Number the entries again: pycocotools keeps only the last with each id.",
)
OTHER_SIZE = Fault(
    "target-mismatch",
    "error",
    "image",
    "of another size than the annotation states",
    "If the images were resized, scale the boxes and the stated sizes too.",
)
NO_IMAGE = Fault(
    "target-mismatch",
    "warning",
    "annotation",
    "with no image",
    "Restore the images, or remove these. Lists that are paired by position shift at each one.",
)
NO_ANNOTATION = Fault(
    "target-mismatch",
    "warning",
    "image",
    "with no annotation",
    "Annotate them, or remove them.",
)
BACKGROUND = Fault(
    "target-mismatch",
    "note",
    "image",
    "with no label file, which YOLO takes for background",
    "If they show objects, restore their labels.",
)
NO_MASK = Fault(
    "target-mismatch",
    "error",
    "image",
    "with no mask",
    "Restore the masks, or remove these. Lists that are paired by position shift at each one.",
)
MASK_SIZE = Fault(
    "target-mismatch",
    "error",
    "mask",
    "of another size than the image",
    "Resize each mask with its image, by nearest neighbour.",
)
BLENDED_MASK = Fault(
    "bad-targets",
    "warning",
    "mask",
    "with values that interpolation or JPEG made up along the edges",
    "Resize masks by nearest neighbour, and save them as PNG. A threshold mends two classes.",
)
STRAY_VALUE = Fault(
    "bad-targets",
    "warning",
    "mask",
    "with a value that is no class",
    "Correct those pixels, or give them the value that the loss ignores.",
)
OTHER_ENCODING = Fault(
    "bad-targets",
    "warning",
    "mask",
    "stored in another way than the rest",
    "Store all masks in one way, or a class has two values.",
)
EMPTY_LIST = Fault(
    "missed-samples",
    "warning",
    "list",
    "with none of the images that are here",
    "Write the list again, or correct its paths.",
)
JPEG_MASK = Fault(
    "bad-targets",
    "note",
    "mask",
    "in JPEG, which adds grey to black and white",
    "Threshold them at 127 when they are loaded.",
)
NO_OBJECTS = Fault(
    "bad-targets",
    "error",
    "split",
    "with no object in any image",
    "Export the annotations again: as they are, every image is background.",
)
MISPLACED_LABELS = Fault(
    "target-mismatch",
    "warning",
    "image",
    "with a label file where YOLO does not look, so that it takes them for background",
    "Give each label file its image's path, with labels/ in place of images/.",
)
