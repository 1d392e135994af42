"""The test used by the label-free detectors: a two-sided CUSUM on the means of fixed-size blocks.

Blocks are counted in records, so alarms do not depend on batch boundaries. A track is the state of one
monitored stream: all traffic (GLOBAL_TRACK) or one source.
"""

import numpy as np
from numpy.typing import NDArray

from dishstream.utils.jit import kernel

GLOBAL_TRACK = 0
BLOCK_SIZE = 16
WARMUP_BLOCKS = 6
_MEMORY_BLOCKS = 128
# In standard deviations of a block mean. Shifts below _SLACK do not accumulate. Each step is capped at
# _MAX_STEP, so an alarm needs at least three blocks.
_SLACK, _MAX_STEP, THRESHOLD = 1.5, 3.0, 8.0
# Deviations are clipped to this many standard deviations before they update the baseline.
_MAX_BASELINE_DEVIATION = 2.5

# Rows of a track, which has one column per feature. A run is the blocks since the CUSUM was last zero.
(
    SUM,
    SUM_OF_SQUARES,
    BLOCK_COUNT,
    MEAN,
    WITHIN_VARIANCE,
    BETWEEN_VARIANCE,
    CUSUM,
    RUN_BLOCKS,
    RUN_SUM,
    RUN_BASELINE,
) = range(10)
TRACK_ROW_COUNT = 10
# Rows of `feature_options`.
MIN_SHIFT, INCREASE_ONLY, BY_SOURCE = range(3)

Floats = NDArray[np.float32]


@kernel
def update_tracks(
    values: Floats,
    track_ids: NDArray[np.int64],
    cooldown: int,
    tracks: Floats,
    record_counts: NDArray[np.int64],
    feature_options: Floats,
) -> tuple[int, int]:
    """Consume records until a track's CUSUM reaches THRESHOLD.

    Args:
        values: Feature values, with shape (records, features).
        track_ids: Source track of each record.
        cooldown: Number of leading records during which no track fires. The CUSUM still accumulates.
        tracks: State with shape (tracks, TRACK_ROW_COUNT, max features), updated in place.
        record_counts: Number of records per track, updated in place.
        feature_options: Shape (3, max features), with rows MIN_SHIFT, INCREASE_ONLY and BY_SOURCE.

    Returns:
        The number of records consumed, and the track that fired or -1.
    """
    feature_count = values.shape[1]
    for record in range(len(values)):
        source_track, fired_track = track_ids[record], -1
        if record_counts[source_track] == 0:
            _copy_baseline(tracks[source_track], tracks[GLOBAL_TRACK])
        for track in (source_track, GLOBAL_TRACK):
            for column in range(feature_count):
                value = values[record, column]
                tracks[track, SUM, column] += value
                tracks[track, SUM_OF_SQUARES, column] += value * value
            record_counts[track] += 1
            if record_counts[track] % BLOCK_SIZE == 0:
                peak = _close_block(
                    tracks[track],
                    record_counts[track] // BLOCK_SIZE,
                    track == GLOBAL_TRACK,
                    feature_options,
                    feature_count,
                )
                if peak >= THRESHOLD and fired_track < 0 and record >= cooldown:
                    fired_track = track
        if fired_track >= 0:
            return record + 1, fired_track
    return len(values), -1


@kernel
def _copy_baseline(track: Floats, global_track: Floats) -> None:
    """Initialise a new source's baseline from the global track, since the source has no history."""
    for column in range(track.shape[1]):
        if global_track[BLOCK_COUNT, column] >= WARMUP_BLOCKS:
            for row in (BLOCK_COUNT, MEAN, WITHIN_VARIANCE, BETWEEN_VARIANCE):
                track[row, column] = global_track[row, column]


@kernel
def _close_block(
    track: Floats, block_number: int, is_global: bool, feature_options: Floats, feature_count: int
) -> float:
    """Update `track` with its completed block number `block_number`. Return the largest absolute CUSUM."""
    peak = 0.0
    for column in range(feature_count):
        mean = track[SUM, column] / BLOCK_SIZE
        mean_square = track[SUM_OF_SQUARES, column] / BLOCK_SIZE
        within_variance = max(0.0, mean_square - mean * mean) / (BLOCK_SIZE - 1)
        track[SUM, column] = track[SUM_OF_SQUARES, column] = 0
        if not (is_global or feature_options[BY_SOURCE, column]):
            continue
        block_count, deviation = track[BLOCK_COUNT, column], mean - track[MEAN, column]
        cusum = 0.0
        if block_count >= WARMUP_BLOCKS:
            # WITHIN_VARIANCE assumes independent records. BETWEEN_VARIANCE is larger for bursty traffic.
            std = np.sqrt(
                max(track[WITHIN_VARIANCE, column], track[BETWEEN_VARIANCE, column]) * (1 + 4 / block_count)
            )
            std = max(std, feature_options[MIN_SHIFT, column] / _SLACK)
            previous = track[CUSUM, column]
            upper = max(previous, 0.0) + min(deviation / std - _SLACK, _MAX_STEP)
            lower = max(-previous, 0.0) + min(-deviation / std - _SLACK, _MAX_STEP)
            cusum = max(upper, 0.0) if upper >= lower else -max(lower, 0.0)
            if cusum * previous <= 0:
                track[RUN_BLOCKS, column] = track[RUN_SUM, column] = 0
                track[RUN_BASELINE, column] = track[MEAN, column]
            track[RUN_BLOCKS, column] += 1
            track[RUN_SUM, column] += mean
            deviation = min(max(deviation, -_MAX_BASELINE_DEVIATION * std), _MAX_BASELINE_DEVIATION * std)
            window = min(block_number + 16, _MEMORY_BLOCKS)
            track[BETWEEN_VARIANCE, column] += (deviation**2 - track[BETWEEN_VARIANCE, column]) / window
        block_count = min(block_count + 1, _MEMORY_BLOCKS)
        track[MEAN, column] += deviation / block_count
        track[WITHIN_VARIANCE, column] += (within_variance - track[WITHIN_VARIANCE, column]) / block_count
        if feature_options[INCREASE_ONLY, column] and cusum <= -THRESHOLD:
            # A decrease resets the baseline immediately, so that a later increase is measured from it.
            track[MEAN, column] = track[RUN_SUM, column] / track[RUN_BLOCKS, column]
            block_count, cusum = WARMUP_BLOCKS, 0.0
        track[BLOCK_COUNT, column], track[CUSUM, column] = block_count, cusum
        peak = max(peak, abs(cusum))
    return peak
