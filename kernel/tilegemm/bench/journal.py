"""The campaign's folder. `campaign.json` is the record, and every other file there is written from it."""

import contextlib
import dataclasses
import fcntl
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tilegemm.bench.jobs import CampaignError, Card, Job, Outcome, Variant

FORMAT = 1
RECORD, LOG = "campaign.json", "workers.log"
TABLE, DESCRIPTION, TRACES, SUMMARY = "timings.csv", "gpu.toml", "traces.json", "summary.txt"
FRESH = "give --out a new folder"


def fingerprint(jobs: Sequence[Job]) -> str:
    """Of the cases and of tilegemm's source: rows that differ in either do not belong in one table."""
    digest = hashlib.sha256(repr(list(jobs)).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return "src-" + digest.hexdigest()[:12]


def write_whole(path: Path, text: str) -> None:
    """Whenever the process is killed, the file is either as it was or complete."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise CampaignError(f"cannot write {path}: {error.strerror}") from None


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Makes the folder, and keeps other campaigns out of it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / LOG).touch()
        handle = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise CampaignError(f"cannot use {folder} as a folder: {error.strerror}") from None
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CampaignError(f"another campaign is running in {folder}") from None
        except OSError:
            pass  # some network file systems have no locks
        yield
    finally:
        os.close(handle)


@dataclass
class Journal:
    folder: Path
    card: Card
    jobs: Sequence[Job]
    fingerprint: str
    outcomes: dict[str, Outcome] = field(default_factory=dict)

    def pending(self, job: Job) -> list[Variant]:
        return [variant for variant in job.variants if job.key(variant) not in self.outcomes]

    def entries(self) -> Iterator[tuple[Job, Variant, Outcome]]:
        """What has an outcome, in the plan's order."""
        for job in self.jobs:
            for variant in job.variants:
                if outcome := self.outcomes.get(job.key(variant)):
                    yield job, variant, outcome

    def save(self) -> None:
        outcomes = {key: vars(outcome) for key, outcome in self.outcomes.items()}
        record = {"format": FORMAT, "fingerprint": self.fingerprint, "card": vars(self.card), "outcomes": outcomes}
        write_whole(self.folder / RECORD, json.dumps(record) + "\n")


def open_journal(folder: Path, card: Card, jobs: Sequence[Job]) -> Journal:
    """With what an earlier run of the same campaign on the same card left in the folder."""
    journal, path = Journal(folder, card, jobs, fingerprint(jobs)), folder / RECORD
    if not path.exists():
        for name in (TABLE, DESCRIPTION, TRACES, SUMMARY):
            if (folder / name).exists():
                raise CampaignError(f"{folder} has a {name} but no {RECORD}, and it would be overwritten; {FRESH}")
        return journal
    try:
        record = json.loads(path.read_bytes())
        if record["format"] != FORMAT:
            raise CampaignError(f"{path} has format {record['format']!r}, and this tilegemm reads format {FORMAT}")
        earlier, earlier_fingerprint = Card(**record["card"]), record["fingerprint"]
        journal.outcomes = {key: Outcome(**outcome) for key, outcome in record["outcomes"].items()}
    except OSError as error:
        raise CampaignError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise CampaignError(f"{path} is not the record of a campaign; {FRESH}") from None
    for name in (each.name for each in dataclasses.fields(Card)):
        if (then := getattr(earlier, name)) != (now := getattr(card, name)):
            raise CampaignError(
                f"{folder} is from another device or set-up: {name} was {then!r} and is {now!r}; {FRESH}"
            )
    if earlier_fingerprint != journal.fingerprint:
        raise CampaignError(f"{folder} is from another campaign: tilegemm or its cases have changed since; {FRESH}")
    return journal
