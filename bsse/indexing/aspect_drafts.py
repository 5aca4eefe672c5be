"""Writing all aspects of a version: each as if it were an index of its own, and side by side."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from bsse.execution.branches import Branch, side_by_side
from bsse.execution.runner import Result
from bsse.indexing.draft import Draft
from bsse.storage.manifest import AspectEntry
from bsse.storage.names import ASPECTS
from bsse.storage.versions import Version

Contents = dict[str, Any]
"""The fields of a manifest that no stage records, as `Draft.as_version` takes them."""


class AspectDrafts:
    """A draft for each aspect of `whole`. An only aspect's is `whole` itself."""

    def __init__(self, whole: Draft, names: Iterable[str]) -> None:
        self.whole = whole
        self._first, *self._further = names
        self.drafts = {self._first: whole}
        for name in (self._first, *self._further) if self._further else ():
            inside = "" if name == self._first else f"{ASPECTS}/{name}"
            job = Branch.of(whole.job, name)
            self.drafts[name] = replace(whole, job=job, inside=inside, shared=whole.job.work)
            self.drafts[name].check_progress()

    def each(self, step: str, work: Callable[[str], Result]) -> dict[str, Result]:
        """Call `work` with each aspect's name. It runs stages of that aspect's draft."""
        if not self._further:
            return {self._first: work(self._first)}
        job, branches = self.whole.job, {name: draft.job for name, draft in self.drafts.items()}
        results: dict[str, Result] = {}
        job.step(step, lambda: results.update(side_by_side(job.runner, branches, work)))
        return results

    def unite(self, contents: dict[str, Contents]) -> Contents:
        """Enter what the aspects have written in the whole draft, and return its contents."""
        united = contents[self._first] | {"aspect": self._first}
        if not self._further:
            return united
        progress, first = self.whole.job.progress, self.drafts[self._first]
        self.whole.save_layout(first.layout)
        progress.seconds = first.job.progress.seconds | progress.seconds
        progress.warnings = self._warnings()
        for draft in self.drafts.values():
            prefix = draft.inside and f"{draft.inside}/"
            progress.files |= {prefix + name: c for name, c in draft.job.progress.files.items()}
        entries = {}
        for name in self._further:
            draft = self.drafts[name]
            recorded = {"tables": draft.layout, "seconds": draft.job.progress.seconds}
            entries[name] = AspectEntry.model_validate(contents[name] | recorded)
        return united | {"further_aspects": entries}

    def _warnings(self) -> list[str]:
        """Each warning once, with the aspects that gave it unless all did."""
        givers: dict[str, list[str]] = {}
        for name, draft in self.drafts.items():
            for warning in draft.job.progress.warnings:
                givers.setdefault(warning, []).append(name)
        return [
            warning if len(names) == len(self.drafts) else f"{warning} ({', '.join(names)})"
            for warning, names in givers.items()
        ]


def stored_aspects(version: Version) -> dict[str, Version]:
    """A version's aspects under the names that it stores, of which an only one may be empty."""
    return {aspect.manifest.aspect: aspect for aspect in version.aspects.values()}
