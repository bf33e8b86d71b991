"""Reads Pascal VOC's XML files."""

from array import array
from functools import cache
from os.path import dirname
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from stoker.integrity.annotations import faults
from stoker.integrity.annotations.pairing import Partners
from stoker.integrity.annotations.targets import Annotations, ImageBoxes, Layout
from stoker.integrity.boxes import Convention
from stoker.integrity.log import Fault

LAYOUT = Layout("VOC", Convention("xyxy"))
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
HEAD_BYTES = 4096


def read(found: Annotations, partners: Partners) -> None:
    files = found.inventory.files(".xml")
    folders = {dirname(file) for file in files if _is_voc(file)}
    class_list = cache(lambda folder: set(found.class_list(f"{folder or '.'}/xml") or ()))
    for file in (file for file in files if dirname(file) in folders):
        image = partners.image_of(file)
        try:
            root = ElementTree.parse(file).getroot()
        except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
            reason = f"the XML is not valid: {error}"
            found.log.add(faults.DAMAGED, found.where(image or file), [file], reason)
        else:
            for element in root.iter():
                element.tag = element.tag.rpartition("}")[2].lower()
            if root.tag != "annotation":
                continue
            # The stated name is often from before the files were renamed, so it comes second.
            named = (root.findtext("filename") or "").strip()
            image = image or (partners.image_of(f"{dirname(file)}/{named}") if named else None)
            if image and image not in found.partnered[LAYOUT.name]:
                _add(found, root, file, image, class_list(dirname(file)))
            elif not partners.image_of(file):
                found.log.add(faults.NO_IMAGE, found.where(file), [file])
        found.inventory.examine([file])
        found.partnered[LAYOUT.name].update([image] if image else [])


def _is_voc(file: str) -> bool:
    try:
        with open(file, "rb") as stream:
            head = stream.read(HEAD_BYTES).replace(b"\0", b"").lower()
    except OSError:
        return False
    return b"<annotation>" in head or b"<annotation " in head


def _add(found: Annotations, root: Element, file: str, image: str, known: set[str]) -> None:
    numbers, classes = array("d"), []
    problems: dict[Fault, str] = {}
    # An object's parts have boxes too, one level further down.
    for thing in root.iterfind("object"):
        name = (thing.findtext("name") or "").strip()
        box = _numbers(thing.find("bndbox"), _CORNERS)
        if name and box:
            numbers.extend(box)
            classes.append(name)
        elif not name or thing.find("polygon") is None:
            lacks = "four numbers in its bndbox" if name else "a name"
            problems.setdefault(faults.MALFORMED, f"an object lacks {lacks}")
        if known and name and name not in known:
            problems.setdefault(faults.UNKNOWN_CLASS, f"the class is {name}")
    size = _numbers(root.find("size"), ("width", "height"))
    found.boxes.append(
        ImageBoxes(LAYOUT, image, file, numbers, classes, (size[0], size[1]) if size else None)
    )
    for fault, reason in problems.items():
        found.log.add(fault, found.where(image), [image, file], reason)


def _numbers(parent: Element | None, names: tuple[str, ...]) -> tuple[float, ...] | None:
    try:
        return None if parent is None else tuple(float(parent.findtext(n) or "") for n in names)
    except ValueError:
        return None
