"""What `rop train` says when it has finished."""

from rop_clinical import Basis
from rop_worker.evaluation.page import PAGE, figure_text
from rop_worker.grading.bundle.card import Card
from rop_worker.grading.experts import HEADS, PLUS_SCORE
from rop_worker.training.job import Job
from rop_worker.training.recipe import ExpertsRecipe, Recipe


def summary(job: Job, recipe: Recipe, card: Card) -> str:
    lines = [f"Wrote {card.version} to {job.out}."]
    assesses = dict(card.assesses)
    notes = {}
    if isinstance(recipe, ExpertsRecipe) and card.experts:
        for head in (*HEADS, PLUS_SCORE):
            if head not in card.experts.heads:
                assesses.setdefault(head, Basis.MEASURED if head == "quality" else Basis.NOT_ASSESSED)
                notes[head] = "too few labels for a head"
        if "stage" in card.experts.heads:
            highest = max(name for name in HEADS["stage"] if name in card.experts.outputs)
            notes["stage"] = f"0 to {highest[-1]}"
    if recipe.network == "classifier" and card.classifier:
        notes["severity"] = "names " + ", ".join(["normal", *card.classifier.named])
    if recipe.network == "detector" and card.detector:
        notes["boxes"] = ", ".join(card.detector.cuts)
    lines += [f"  {grade:16} {basis:16} {notes.get(grade, '')}".rstrip() for grade, basis in assesses.items()]

    for level, figures in card.figures[recipe.network].get("levels", {}).items():
        if auc := figures.get("rop", {}).get("auc"):
            lines.append(f"Out of fold, ROP against normal by {level}: AUC {figure_text(auc)}")
    page = job.work / recipe.network / PAGE
    return "\n".join([*lines, card.figures[recipe.network].get("none") or f"Every figure is in {page}"])
