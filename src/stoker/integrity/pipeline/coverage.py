"""Says which checks ran on a split, and which of its fields none of them understood."""

from stoker.integrity.pipeline.served import ServedSamples
from stoker.integrity.pipeline.spatial.targets import joined

MAX_NAMED = 40


def checks_line(served: ServedSamples) -> str:
    return f"{served.split.name}: {', '.join(served.checks) or 'nothing'}."


def unexamined_lines(served: ServedSamples) -> list[str]:
    fetched, survey = served.fetched, served.survey
    known = {*fetched.known_fields, *survey.target_fields, *served.batch_fields, survey.image or ""}
    known |= survey.sample_fields
    known |= set(map(joined, known))
    rest = [path for path in fetched.fields if path not in known and joined(path) not in known]
    numeric = [path for path in rest if path in fetched.numeric_fields]
    others = [path for path in rest if path not in fetched.numeric_fields]
    return [
        f"{served.split.name}: {_listed(paths)}{remark}."
        for paths, remark in ((others, ""), (numeric, ", except for NaN, shape and dtype"))
        if paths
    ]


def _listed(paths: list[str]) -> str:
    names = list(dict.fromkeys(f"sample{joined(path)}" for path in paths))
    more = f" and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else ""
    return ", ".join(names[:MAX_NAMED]) + more
