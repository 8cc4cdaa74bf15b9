"""Uses Dramatiq to carry each job to a free thread in any process. Postgres keeps the jobs and their retries."""

import logging
from collections.abc import Callable, Iterable, Sequence

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import Retries
from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from outboxd.store.jobs import JobMessage

THREADS = 16
QUEUE = "jobs"
MAX_POLL_MS = 1000


class Actors:
    """One actor for each kind of job, and the Dramatiq worker that runs them."""

    def __init__(self, redis_url: str, kinds: Iterable[str], perform: Callable[[JobMessage], None]) -> None:
        # While Redis is down, Dramatiq says so every few seconds. The dispatcher says it once.
        logging.getLogger("dramatiq").setLevel(logging.CRITICAL + 1)
        client = Redis.from_url(redis_url, socket_timeout=2, socket_connect_timeout=2, retry=Retry(NoBackoff(), 1))
        self._broker = RedisBroker(client=client, namespace="outboxd", middleware=[Retries()])  # type: ignore[no-untyped-call]
        for kind in kinds:
            declare = dramatiq.actor(broker=self._broker, actor_name=kind, queue_name=QUEUE, max_retries=0)
            declare(lambda *message: perform(JobMessage(*message)))
        self._broker.delay_queues.clear()  # No message is ever delayed, and polling for one would double the idle cost.
        self._worker = dramatiq.Worker(self._broker, worker_threads=THREADS, worker_timeout=MAX_POLL_MS)

    def start(self) -> None:
        self._worker.start()

    def send(self, messages: Sequence[JobMessage]) -> None:
        for message in messages:
            self._broker.get_actor(message.kind).send(*message)

    def stop(self) -> None:
        """Stop without waiting for the threads. A job that one still holds is due again when its lease expires."""
        self._worker.stop(timeout=0)
