"""`rop train`: a manifest and a recipe in, a bundle out."""

import fcntl
from dataclasses import replace

from rich.progress import Progress

from rop_worker.datasets.credit import read_credit
from rop_worker.datasets.manifest import manifest_file
from rop_worker.errors import UserError
from rop_worker.grading.bundle.card import Card
from rop_worker.training.addition import train_addition
from rop_worker.training.job import Job
from rop_worker.training.photos import read_rows
from rop_worker.training.recipe import Recipe, ScreenRecipe
from rop_worker.training.screen.run import train_screen


def train(job: Job, recipe: Recipe, progress: Progress) -> Card:
    rows = read_rows(job.manifest)
    if job.base and job.base.resolve() == job.out.resolve():
        raise UserError("--out must be another folder than --base")
    if job.adults and not isinstance(recipe, ScreenRecipe):
        raise UserError("--adults is only for --recipe screen")
    job = replace(job, credit=job.credit or read_credit(manifest_file(job.manifest).parent))
    try:
        job.out.mkdir(parents=True, exist_ok=True)  # Now, so that a bad path does not cost hours.
        job.work.mkdir(0o700, parents=True, exist_ok=True)
        with (job.work / f"{recipe.network}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if isinstance(recipe, ScreenRecipe):
                return train_screen(job, recipe, rows, progress)
            return train_addition(job, recipe, rows, progress)
    except BlockingIOError as error:
        raise UserError(f"another run is using {job.work}; give this one its own --work") from error
    except OSError as error:
        raise UserError(f"{error.filename or job.work}: {error.strerror}; the same command resumes") from error
