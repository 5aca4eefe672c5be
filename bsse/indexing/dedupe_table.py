"""`dedupe` of a table: one job builds what scores pairs, and clusters the rows with it.

The version lives in the hidden folder that locks the output, and is removed at the end.
"""

from bsse.errors import InputError
from bsse.execution.job import Runtime, digest
from bsse.indexing.build import fingerprint_of
from bsse.indexing.draft import open_draft
from bsse.indexing.stages import BuildInputs, LearningStages
from bsse.ingest.pairs import PairRows
from bsse.ingest.previous_clusters import ClusterRows
from bsse.io.inputs import Input
from bsse.io.output import check_output
from bsse.linkage.dedupe import DedupeSummary, check_outputs, run_dedupe
from bsse.linkage.pipeline import lock_beside
from bsse.options import TableDedupeOptions
from bsse.settings import BuildSettings, part_of
from bsse.storage.index_lock import lock_index


def run_table_dedupe(options: TableDedupeOptions, runtime: Runtime) -> DedupeSummary:
    check_outputs(options)
    if previous := Input.optional(options.previous, "previous"):
        ClusterRows(previous)  # A wrong file is refused before the build.
    pairs = Input.optional(options.pairs, "the table of pairs")
    teaches = pairs is not None and PairRows(pairs).read(allow_empty=True).may_hold_similar
    build = options.for_build(with_pairs=teaches)
    build.check_examples()
    if build.max_drop is not None or build.min_roc_area is not None:
        raise InputError("--max-drop and --min-roc-area guard an index, so give them to `build`")
    read = [given for given in (build.data, build.meta) if isinstance(given, str)]
    for path in (options.out, options.merged):
        check_output(path, read)

    inputs, settings = BuildInputs.of(build), part_of(build, BuildSettings)
    stages, fingerprint = LearningStages(inputs, settings), fingerprint_of(inputs, settings, None)
    attempt = digest(fingerprint, settings.asked_bits, options.threshold)
    with lock_index(lock_beside(options.out)) as lock:
        with open_draft(lock, attempt, None, runtime, inputs, inputs.are_light) as draft:
            known = {"fingerprint": fingerprint, "sources": inputs.data.sources}
            version = stages.write_for_matching(draft, known)
            version.manifest.write(version.folder)  # Workers load the matcher by its location.
            summary = run_dedupe(version, options, draft.job)
        draft.folder.remove()
    return summary
