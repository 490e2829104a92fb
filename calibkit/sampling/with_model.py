"""`--select model`: runs the float model over the front of the order, and moves its choice to the very front."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from calibkit.loaders.pool import Candidate
from calibkit.parallel import with_progress
from calibkit.sampling.admission import Admission
from calibkit.sampling.stream import Stream
from calibkit.selection.ranges import choose_prefix
from calibkit.simulation.network import Network
from calibkit.spec import Array

PROBED = 512  # samples, or twice the prefix if that is more


def reorder(order: list[Candidate], stream: Stream, network: Network, prefix: int) -> list[Candidate]:
    """The same candidates, with the `prefix` whose activation ranges suit the pool first."""
    count = min(len(order), max(PROBED, 2 * prefix))
    admission = Admission(replace(stream, prepare=replace(stream.prepare, augmenter=None)), count, count)
    probed: list[Candidate] = []

    def distinct() -> Iterator[Sequence[Array]]:
        for sample, role in with_progress(samples, "running the model", count, stream.quiet):
            if role == "distinct" and not sample.job.face:
                probed.append(sample.job.candidate)
                yield sample.arrays

    with closing(admission.samples(order)) as samples:
        ranges = np.array([run.ranges for run in network.run_all(distinct(), stream.workers)])
    chosen = dict.fromkeys(probed[index] for index in choose_prefix(ranges, prefix))
    return [*chosen, *(candidate for candidate in order if candidate not in chosen)]
