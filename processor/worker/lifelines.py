"""Noticing at once that another worker's process has died.

Each worker holds an idle connection to the HTTP port of every other. The kernel accepts it, keeps it and closes it,
so neither a long fold nor a pause shows on it. A port that was never reached says nothing about its worker.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress
from urllib.parse import urlsplit

from processor.worker.protocol import Peer

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 2
_RECONNECT_SECONDS = 0.3  # A container's address goes with its process, and then nothing refuses.
_LONGEST_PAUSE_SECONDS = 1


class Lifelines:
    def __init__(self, suspect: Callable[[str, Peer], Awaitable[None]]) -> None:
        self._suspect = suspect
        self._peers: asyncio.Queue[dict[str, Peer]] = asyncio.Queue()

    def watch(self, peers: Mapping[str, Peer], own_id: str) -> None:
        """Watch just these members, but for those whose URL may lead to another."""
        users = Counter(peer.url for peer in peers.values())
        self._peers.put_nowait({each: peer for each, peer in peers.items() if each != own_id and users[peer.url] == 1})

    async def run(self) -> None:
        watches: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                peers = await self._peers.get()
                for member in watches.keys() - peers.keys():
                    watches.pop(member).cancel()
                for member in peers.keys() - watches.keys():
                    watches[member] = tasks.create_task(self._watch(member, peers[member]))

    async def _watch(self, member: str, peer: Peer) -> None:
        has_warned = False
        while True:
            while not await _hold(peer.url, _CONNECT_SECONDS):
                if not has_warned:
                    log.warning("Cannot reach the worker at %s, so its death would take a session to notice.", peer.url)
                has_warned = True
                await asyncio.sleep(_LONGEST_PAUSE_SECONDS)
            # A proxy may close it at any time, and a dying process may accept once more.
            pause = 0.01
            while True:
                closed_at = asyncio.get_running_loop().time()
                if not await _hold(peer.url, _RECONNECT_SECONDS):
                    break
                lasted = asyncio.get_running_loop().time() - closed_at > _LONGEST_PAUSE_SECONDS
                pause = 0.01 if lasted else min(2 * pause, _LONGEST_PAUSE_SECONDS)
                await asyncio.sleep(pause)
            await self._suspect(member, peer)
            await asyncio.sleep(_LONGEST_PAUSE_SECONDS)  # If it is gone, the rebalance ends this watch meanwhile.


async def _hold(url: str, connect_seconds: float) -> bool:
    """Connect, and wait until the other end closes. False if no connection came about."""
    parts = urlsplit(url)
    port = parts.port if parts.port is not None else 443 if parts.scheme == "https" else 80
    try:
        async with asyncio.timeout(connect_seconds):
            reader, writer = await asyncio.open_connection(parts.hostname, port)
    except ConnectionResetError:
        return True
    except (OSError, UnicodeError):  # The latter for a host name with an empty or overlong label.
        return False
    with closing(writer), suppress(OSError):
        while await reader.read(1024):
            pass
    return True
