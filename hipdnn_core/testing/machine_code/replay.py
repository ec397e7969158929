"""Plays a loop on a model of one compute unit, where each wave issues in order and keeps its waits and barriers."""

import heapq
from collections import defaultdict
from dataclasses import dataclass, field

from .chips import CACHE_HIT_LATENCY, LDS_LATENCY, SIMDS, Chip
from .instructions import Instruction, Unit
from .loops import Trip

_WARM_UP_TRIPS = 4
_COUNTED_TRIPS = 12
_CYCLES_BETWEEN_PROGRAMS = 100.0
_WORD_LOAD_CYCLES = 4
_LAG = Instruction("s_barrier", Unit.BARRIER, 0)


@dataclass
class _Simd:
    """When each part is next free."""

    issue_port: float = 0
    matrix_unit: float = 0


@dataclass
class _Wave:
    program: int
    simd: _Simd
    place: int
    """How many of the loop's instructions it has issued; -1 while it owes the barrier that puts it behind."""
    arrivals: dict[Unit, list[float]] = field(default_factory=lambda: defaultdict(list))


class ComputeUnit:
    def __init__(self, chip: Chip, programs: int, waves: int, is_ping_pong: bool, latency: int) -> None:
        """`waves` are those of one program, and `latency` is the cycles of a global load."""
        self._chip, self._waves_per_program, self._latency = chip, waves, latency
        simds = [_Simd() for _ in range(SIMDS)]
        self._waves = [
            _Wave(number // waves, simds[number % SIMDS], -1 if is_ping_pong and number % waves >= waves // 2 else 0)
            for number in range(programs * waves)
        ]
        self._free = {Unit.LDS: 0.0, Unit.MEMORY: 0.0}
        self._at_barrier: dict[int, list[int]] = defaultdict(list)

    def cycles_per_trip(self, trip: Trip) -> float:
        """What a SIMD spends on one trip of one wave, once the waves have settled."""
        ready = [(wave.program * _CYCLES_BETWEEN_PROGRAMS, number) for number, wave in enumerate(self._waves)]
        issued = 0
        trip_ends: list[float] = []
        while len(trip_ends) < _WARM_UP_TRIPS + _COUNTED_TRIPS:
            now, number = heapq.heappop(ready)
            wave = self._waves[number]
            instruction = trip[wave.place % len(trip)] if wave.place >= 0 else _LAG
            if (start := _earliest_start(instruction, wave.simd)) > now:
                heapq.heappush(ready, (start, number))
                continue
            done = now + self._issue(instruction, wave, now)
            for released in self._arrive(number) if instruction.unit is Unit.BARRIER else [number]:
                heapq.heappush(ready, (done, released))
            wave.place += 1
            issued += 1
            if issued % (len(self._waves) * len(trip)) == 0:
                trip_ends.append(now)
        return (trip_ends[-1] - trip_ends[_WARM_UP_TRIPS - 1]) / _COUNTED_TRIPS / (len(self._waves) / SIMDS)

    def _issue(self, instruction: Instruction, wave: _Wave, now: float) -> float:
        """Returns the cycles until the wave may go on."""
        unit, cycles = instruction.unit, instruction.cycles
        if unit is Unit.MATRIX:
            wave.simd.matrix_unit = now + cycles
            cycles = self._chip.matrix_issue_cycles or cycles
        if unit in (Unit.MATRIX, Unit.VECTOR):
            wave.simd.issue_port = now + cycles
        elif unit in self._free:
            self._free[unit] = max(self._free[unit], now) + cycles
            wave.arrivals[unit].append(self._free[unit] + self._latency_of(instruction))
            cycles = self._chip.issue_cycles
        elif unit is Unit.WAIT:
            for counted, allowed in instruction.allowed_in_flight.items():
                if len(wave.arrivals[counted]) > allowed:
                    cycles = max(cycles, wave.arrivals[counted][-1 - allowed] - now)
        return cycles

    def _latency_of(self, access: Instruction) -> int:
        if access.unit is Unit.LDS:
            return LDS_LATENCY
        # A load of one word is taken to be from a table, such as a page table, that stays in the cache.
        return self._latency if access.cycles > _WORD_LOAD_CYCLES else CACHE_HIT_LATENCY

    def _arrive(self, number: int) -> list[int]:
        """The waves that leave a barrier as this one reaches it."""
        program = self._waves[number].program
        self._at_barrier[program].append(number)
        return self._at_barrier.pop(program) if len(self._at_barrier[program]) == self._waves_per_program else []


def _earliest_start(instruction: Instruction, simd: _Simd) -> float:
    if instruction.needs_matrix_unit:
        return max(simd.issue_port, simd.matrix_unit)
    return simd.issue_port if instruction.unit is Unit.VECTOR else 0
