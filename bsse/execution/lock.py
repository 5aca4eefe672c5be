"""Who holds a claim, and whether that process is known to be gone."""

import os
import socket
import uuid
from typing import Self

import psutil
from pydantic import BaseModel, Field

_TICK_SECONDS = 2  # Start times are known only roughly.
_PID_NAMESPACE = "/proc/self/ns/pid"


class Holder(BaseModel):
    """A later process with the same pid differs in both of the start times."""

    host: str
    pid: int
    started: float
    after_boot: float | None = None  # Linux moves `started` when the clock is set, but not this.
    namespace: int | None = None  # Containers may share a host's name, but not its pids.
    token: str = Field(default_factory=lambda: uuid.uuid4().hex)  # Threads share all else.
    released: bool = False

    @classmethod
    def of(cls, pid: int) -> Self:
        booted, started = psutil.boot_time(), psutil.Process(pid).create_time()
        namespace = os.stat(_PID_NAMESPACE).st_ino if os.path.exists(_PID_NAMESPACE) else None
        return cls(
            host=socket.gethostname(),
            pid=pid,
            started=started,
            after_boot=started - booted,
            namespace=namespace,
        )

    def is_gone(self) -> bool:
        here = Holder.of(os.getpid())
        if self.released or self.host != here.host or self.namespace not in (None, here.namespace):
            return self.released
        try:
            now = Holder.of(self.pid)
            if psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        times = (self.started, now.started), (self.after_boot, now.after_boot)
        return all(a is None or b is None or abs(a - b) > _TICK_SECONDS for a, b in times)
