"""Where the CPU went during a timed stretch, so that a figure can be told from its harness."""

import time
from dataclasses import astuple, dataclass

import psutil

from bench.processes import BENCH_CORE, WORKER_CORE
from bench.rig import Rig


@dataclass(frozen=True)
class Cpu:
    """Seconds, elapsed and used."""

    wall: float
    worker: float
    redis: float
    model: float
    driver: float
    cores: float
    """All use of the two cores, by other programs too."""

    @property
    def worker_share(self) -> float:
        return self.worker / self.wall

    @property
    def bench_share(self) -> float:
        return (self.redis + self.model + self.driver) / self.wall

    @property
    def foreign_share(self) -> float:
        return self.cores / self.wall - self.worker_share - self.bench_share


class Meter:
    """Starts when it is made."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._start = self._totals()

    def read(self) -> Cpu:
        return Cpu(
            *(now - then for now, then in zip(astuple(self._totals()), astuple(self._start), strict=True))
        )

    def _totals(self) -> Cpu:
        every_core = psutil.cpu_times(percpu=True)
        cores = [every_core[core] for core in {BENCH_CORE, WORKER_CORE}]
        return Cpu(
            wall=time.monotonic(),
            worker=sum(worker.cpu_seconds() for worker in self._rig.workers),
            redis=self._rig.redis_server.cpu_seconds(),
            model=self._rig.model_server.cpu_seconds(),
            driver=time.process_time(),
            cores=sum(core.user + core.nice + core.system + core.softirq + core.steal for core in cores),
        )
