"""`stoker check`."""

import argparse
import os
from functools import partial

from stoker.cli import numbers
from stoker.cli.outputs import add_outputs, output_file, write_outputs
from stoker.cli.target import add_target


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--labels",
        metavar="FILE",
        help="a table of paths and labels: CSV, TSV, JSON, Parquet",
    )
    add("--label-column", metavar="NAME", help="the column of labels, where that is not clear")
    add("--path-column", metavar="NAME", help="its column of paths, where that is not clear")
    add(
        "--missing-labels",
        metavar="A,B",
        help="the values that mean no label; by default NA, NaN, ...",
    )
    add("--multi-label", action="store_true", help="allow several labels for one image")
    add("--sample", type=numbers.count, metavar="N", help="scan only N images or recordings")
    add("--embeddings", action="store_true", help="rank likely wrong labels; downloads a model")
    add("--model", metavar="NAME", help="another model for that: a hub's name, or a folder")
    add("--ranks", type=numbers.count, metavar="N", help="simulate N ranks of a distributed job")
    add("--bad-list", type=output_file, metavar="FILE", help="write the paths that can't be loaded")
    add("--cluster", metavar="ADDRESS", help="decode on this Dask cluster")
    add_outputs(parser)
    add_target(parser)


def main(args: argparse.Namespace) -> int:
    from stoker.api.check import check
    from stoker.api.open_target import on_target

    of_table = ("label_column", "path_column", "missing_labels", "multi_label")
    options = {name: getattr(args, name) for name in (*of_table, "sample", "ranks", "cluster")}
    run = partial(check, labels=args.labels, embeddings=args.model or args.embeddings, **options)
    result = run() if args.labels and not args.target else on_target(args.target, run)
    write_outputs(result, args)
    if args.bad_list:
        args.bad_list.write_bytes(b"".join(os.fsencode(path) + b"\n" for path in result.bad_files))
    return int(any(finding.severity == "error" for finding in result.data["findings"]))
