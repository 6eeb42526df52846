"""What hospitals send each other to pool: their `evaluation.json`, or a table of counts."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from rop_worker import __version__
from rop_worker.datasets.cells import read_whole_number
from rop_worker.evaluation.columns import NOT_STATED
from rop_worker.evaluation.measure import FORMAT
from rop_worker.evaluation.page import RESULT
from rop_worker.evaluation.statistics.intervals import Json
from rop_worker.evaluation.statistics.pooling import SiteTable, pool, sites_of
from rop_worker.evaluation.units import Level
from rop_worker.files.spreadsheets import read_table
from rop_worker.text.errors import UserError

_COUNTS = {"tp": "true_positive", "fp": "false_positive", "fn": "false_negative", "tn": "true_negative"}
_ALIASES = {name: (long, f"{long}s") for name, long in _COUNTS.items()} | {"site": ("study", "hospital", "name")}
_SITES = TypeAdapter(list[SiteTable])


class _Evaluation(NamedTuple):
    """What pooling needs of one `evaluation.json`."""

    model: str
    sites: dict[Level, list[SiteTable]]
    chose_a_point: bool


def pool_files(paths: Sequence[Path], level: Level | None) -> Json:
    """Pool the sites in these files, at `level` or else the highest that every evaluation has."""
    paths = [path / RESULT if path.is_dir() else path for path in paths]
    evaluations = {path: _read_evaluation(path) for path in paths if path.suffix.lower() == ".json"}
    if evaluations and not level:
        level = _highest_shared_level(list(evaluations.values()))

    sites: list[SiteTable] = []
    for path in paths:
        missing = f"{path} has no counts of ROP against normal"
        if level and path in evaluations:
            found = evaluations[path].sites[level]
            missing += f" at {level} level"
        else:
            found = _read_counts(path)
        if not found:
            raise UserError(missing)
        for site in found:
            if site in sites:
                raise UserError(f"{path}: the counts of {site.name} are given twice")
        sites += found
    pooled = pool(_with_distinct_names(sites), level)
    if "measures" not in pooled:
        raise UserError("pooling needs two or more sites that each have cases with and without ROP")

    models = sorted({evaluation.model for evaluation in evaluations.values() if evaluation.model})
    notes = []
    if len(models) > 1:
        notes.append("The sites evaluated different models or operating points.")
    if any(evaluation.chose_a_point for evaluation in evaluations.values()):
        notes.append("Some sites also chose an operating point. These counts are from before it, at the model's own.")
    return {"format": FORMAT, "software": __version__, "model": ", ".join(models), "notes": notes, "pooled": pooled}


def _highest_shared_level(evaluations: Sequence[_Evaluation]) -> Level:
    for level in reversed(Level):
        if all(evaluation.sites[level] for evaluation in evaluations):
            return level
    return Level.PATIENT


def _read_evaluation(path: Path) -> _Evaluation:
    """Read an `evaluation.json`. A site without a name is named after the file."""
    name = path.absolute().parent.name if path.name == RESULT else path.stem
    try:
        result = json.loads(path.read_bytes())
        if result["format"] > FORMAT:
            raise UserError(f"{path} has format {result['format']}, which needs a newer rop-worker")
        result["subgroups"].setdefault("site", {NOT_STATED: result["levels"]})
        sites = {level: _checked_sites(result, level, name) for level in Level}
        return _Evaluation(str(result["model"]), sites, chose_a_point="operating_point" in result)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{path} is not the evaluation of a test set, as `rop evaluate` writes it") from None


def _checked_sites(result: Json, level: Level, default_name: str) -> list[SiteTable]:
    """Return an evaluation's sites at one level. Raises ValueError unless their counts are numbers in range."""
    fields = []
    for site in sites_of(result, level):
        name = default_name if site.name == NOT_STATED else site.name
        fields.append(vars(site) | {"name": name})
    return _SITES.validate_python(fields)


def _read_counts(path: Path) -> list[SiteTable]:
    sites = []
    for record in read_table(path, tuple(_COUNTS), _ALIASES):
        name = record.cells.get("site") or f"{path.stem}, line {record.line}"
        if name.casefold() in ("total", "totals", "sum", "all", "overall", "pooled"):
            raise UserError(f"{path} line {record.line}, column site: a total is no site; remove the line")
        site = SiteTable(name, *(record.read(path, column, _read_count) for column in _COUNTS))
        if site in sites:
            raise UserError(f"{path} line {record.line}: it repeats an earlier line")
        sites.append(site)
    return sites


def _read_count(text: str) -> int:
    count = read_whole_number(text)
    if count is None:
        raise ValueError("it is empty")
    return count


def _with_distinct_names(sites: Sequence[SiteTable]) -> list[SiteTable]:
    """Number the second and later sites of one name."""
    seen: Counter[str] = Counter()
    named = []
    for site in sites:
        seen[site.name] += 1
        if seen[site.name] > 1:
            named.append(replace(site, name=f"{site.name} ({seen[site.name]})"))
        else:
            named.append(site)
    return named
