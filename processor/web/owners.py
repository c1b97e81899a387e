"""Look-ups over the whole group: find the owners, ask each, and merge. An owner never passes a question on."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

import aiohttp
import msgspec

from processor.clock import now_ms
from processor.messages.lookups import ChildrenQuery, ChildStatus, ParentsPage, ParentsQuery, Problem
from processor.messages.partitioning import partition_of, partitions_of
from processor.state import lookups
from processor.state.leaves import Harvest, Visit
from processor.web.errors import BadRequest, Incomplete, NotFound, Unavailable
from processor.web.questions import AboutLeaves, AboutParent, AboutParents, AboutVitals, Question, Topic, answer
from processor.web.vitals import Monitor, Vitals
from processor.worker import Worker

T = TypeVar("T")

PEER_PATH = "/peer/v1"

_HOMES_SECONDS = 1
_PEER_TIMEOUT = aiohttp.ClientTimeout(total=3)


class Owners:
    def __init__(self, worker: Worker, monitor: Monitor, session: aiohttp.ClientSession) -> None:
        self._worker = worker
        self._monitor = monitor
        self._session = session
        token = worker.settings.http_token
        self._headers = {} if token is None else {"Authorization": f"Bearer {token.get_secret_value()}"}

    async def parent(self, parent_id: str, children: ChildrenQuery | None = None) -> bytes:
        """A Standing or a ChildrenPage, in the owner's own JSON, so that numbers keep their digits."""
        home = partition_of(parent_id.encode(), await self._homes())
        [(url, partitions)] = self._by_owner([home]).items()
        return await self._ask(url, partitions, AboutParent(parent_id, children))

    async def parents(self, query: ParentsQuery) -> ParentsPage:
        if query.cursor and not query.cursor.startswith(lookups.order_of(query).hex()):
            raise BadRequest("cursor belongs to another list; keep the other parameters the same from page to page")
        owners, about = self._by_owner(range(await self._homes())), AboutParents(query, now_ms())
        stretches, troubles = await self._ask_each(owners, lambda _: about, lookups.Stretch)
        if troubles:
            raise troubles[0]
        return lookups.merge(list(stretches.values()), query.limit)

    async def visits(self, parent_ids: list[str]) -> list[Visit]:
        homes = partitions_of(list(map(str.encode, parent_ids)), await self._homes())
        return list(map(Visit, parent_ids, homes))

    async def leaves(self, visits: list[Visit], status: ChildStatus) -> list[Harvest]:
        """A step's worth from each of their owners."""

        def about(partitions: list[int]) -> AboutLeaves:
            return AboutLeaves(status, [visit for visit in visits if visit.home in partitions])

        harvests, troubles = await self._ask_each(self._by_owner({visit.home for visit in visits}), about, Harvest)
        if troubles:
            raise troubles[0]
        return list(harvests.values())

    async def vitals(self) -> tuple[dict[str, Vitals], list[Unavailable]]:
        """Of each worker that answers, by URL, and why the others do not."""
        homes, owned = await self._homes(), self._owned_by_url()
        owners = self._by_owner(set(range(homes)).union(*owned.values()))
        everyone = {url: owners.get(url, []) for url in (*owners, *owned)}
        return await self._ask_each(everyone, lambda _: AboutVitals(), Vitals)

    def answer(self, question: Question) -> bytes:
        return answer(self._worker, self._monitor, question)

    async def _homes(self) -> int:
        if self._worker.group.membership is None:
            raise Unavailable("this worker has not joined the group yet")
        try:
            async with asyncio.timeout(_HOMES_SECONDS):
                return await self._worker.group.homes()
        except TimeoutError:
            raise Unavailable("this worker has yet to learn from Kafka where parents live") from None

    def _owned_by_url(self) -> dict[str, list[int]]:
        return self._worker.plan.owned_by_url if self._worker.plan else {}

    def _by_owner(self, partitions: Iterable[int]) -> dict[str, list[int]]:
        urls = {partition: url for url, owned in self._owned_by_url().items() for partition in owned}
        owners = defaultdict(list)
        for partition in sorted(partitions):
            owners[urls.get(partition, "")].append(partition)
        return owners

    async def _ask_each(
        self, owners: dict[str, list[int]], about: Callable[[list[int]], Topic], kind: type[T]
    ) -> tuple[dict[str, T], list[Unavailable]]:
        answers, troubles = {}, []
        asked = (self._ask(url, partitions, about(partitions)) for url, partitions in owners.items())
        replies = await asyncio.gather(*asked, return_exceptions=True)
        for url, reply in zip(owners, replies, strict=True):
            if isinstance(reply, Unavailable):
                if owners[url]:  # No answer depends on a worker that only stands by.
                    troubles.append(reply)
            elif isinstance(reply, BaseException):
                raise reply
            else:
                answers[url] = msgspec.json.decode(reply, type=kind)
        return answers, troubles

    async def _ask(self, url: str, partitions: list[int], about: Topic) -> bytes:
        question = Question(self._worker.settings.app_id, partitions, about)
        is_here = self._worker.shards.leading.keys() >= set(partitions) if partitions else url == self._worker.url
        if is_here:
            await asyncio.sleep(0)  # The other owners start meanwhile, and results go on between a page's questions.
            return self.answer(question)
        which = f"partition{'s' * (len(partitions) > 1)} {', '.join(map(str, partitions))}"
        if not url:
            raise Unavailable(f"no owner is known for {which}; if this lasts, two workers share an http_advertised_url")
        encoded, is_long = msgspec.json.encode(question), isinstance(about, AboutLeaves)
        try:
            async with self._session.request(
                "POST" if is_long else "GET",
                url.rstrip("/") + PEER_PATH,
                params=None if is_long else {"question": encoded.decode()},
                data=encoded if is_long else None,
                headers=self._headers,
                timeout=_PEER_TIMEOUT,
                allow_redirects=False,
            ) as response:
                body = await response.read()
            if response.status == 200 and response.content_type == "application/json":
                return body
            problem = msgspec.json.decode(body, type=Problem)
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
            raise Unavailable(f"the owner of {which}, {url}, does not answer ({type(error).__name__})") from None
        for final in (NotFound, Incomplete):
            if problem.error == final.error:
                raise final(problem.message)
        why = "it has another http_token" if problem.error == "unauthorized" else problem.message
        raise Unavailable(f"the owner of {which}, {url}, cannot answer: {why}")
