"""Timing on the GPU, through PyTorch, whose `cuda` module also drives ROCm."""

import time
import warnings
from collections.abc import Callable
from statistics import median
from typing import Any

import torch

REPLAYS = 25
SLOW_US, SLOW_REPLAYS = 20_000, 3
_FLUSH_BYTES = 512 << 20  # twice the largest last-level cache, MI300X's
_PROFILED_RUNS = 5
_LONGEST_REST = 0.1

Launch = Callable[[], Any]


class Card:
    """Makes a stream of its own the current one, because the default stream cannot be captured."""

    def __init__(self, ordinal: int) -> None:
        torch.cuda.set_device(ordinal)
        self.device = torch.device("cuda", ordinal)
        self.stream = torch.cuda.Stream()
        torch.cuda.set_stream(self.stream)
        torch.backends.cuda.enable_cudnn_sdp(False)  # or PyTorch's attention would be cuDNN's again
        torch.backends.cudnn.allow_tf32 = False  # PyTorch stands for true float32
        self._flush = torch.empty(_FLUSH_BYTES // 4, dtype=torch.int32, device=self.device).zero_

    def capture(self, launch: Launch) -> Launch:
        """A function that replays what `launch` queues."""
        launch()  # loading modules and choosing algorithms stay out of the graph
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(capture_error_mode="relaxed")
        try:
            launch()
        finally:
            graph.capture_end()
        replay: Launch = graph.replay
        return replay

    def device_us(self, replay: Launch) -> float:
        first = self._replays_us(replay, 1)
        # A card at its power limit slows down, and no plan should pay for the one that was timed before it.
        time.sleep(min(first * 1e-6 * REPLAYS, _LONGEST_REST))
        return self._replays_us(replay, REPLAYS if first < SLOW_US else SLOW_REPLAYS)

    def host_us(self, launch: Launch, device_us: float) -> float:
        times = []
        for _ in range(REPLAYS if device_us < SLOW_US else SLOW_REPLAYS):
            start = time.perf_counter()
            launch()
            times.append(time.perf_counter() - start)
        torch.cuda.synchronize()
        return median(times) * 1e6

    def kernels_us(self, launch: Launch) -> list[tuple[str, float]]:
        """Each launch in order, with its median time."""
        with warnings.catch_warnings(action="ignore"):
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
                for _ in range(_PROFILED_RUNS):
                    self._flush()
                    launch()
                torch.cuda.synchronize()
            events = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
        runs: list[list[Any]] = [[]]
        for event in sorted(events, key=lambda event: event.time_range.start):
            if "FillFunctor<int>" in event.name:  # the flush
                runs.append([])
            else:
                runs[-1].append(event)
        whole = [run for run in runs if len(run) == max(map(len, runs))]  # the profiler can miss the first events
        return [(same[0].name, median(event.time_range.elapsed_us() for event in same)) for same in zip(*whole)]

    def is_usable(self) -> bool:
        """After a fault in a kernel or a broken capture, every later call in the process fails too."""
        try:
            torch.randn(1, device=self.device).item()
        except RuntimeError:
            return False
        return True

    def release_memory(self) -> None:
        torch.cuda.empty_cache()

    def _replays_us(self, replay: Launch, count: int) -> float:
        spans = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(count)]
        for start, end in spans:
            self._flush()  # it also keeps the card busy while the host queues the replay
            start.record()
            replay()
            end.record()
        torch.cuda.synchronize()
        return float(median(start.elapsed_time(end) for start, end in spans) * 1e3)
