"""Every process is replaced while mail is flowing."""

import threading
from concurrent.futures import ThreadPoolExecutor

from outboxd_client import Client, MemoryDrafts
from tests.support.relay import Delay
from tests.support.site import MESSAGE
from tests.support.waiting import wait_until


def test_a_rolling_restart_under_load_fails_no_send_and_makes_no_duplicate(site, relay, redis_server):
    relay.answer("dot", Delay(0.2))  # So that every worker is stopped in the middle of sending.
    old_workers = [site.start_worker(wait=False) for _ in range(2)]
    old_apis, old_admin = [site.start_api() for _ in range(2)], site.start_server("admin")
    in_service, results, enough = list(old_apis), [], threading.Event()
    clients = {}

    def put_in_service(place, api):
        clients[api] = Client(api.url, site.key, drafts=MemoryDrafts())
        in_service[place] = api

    def keep_sending(place):
        while not enough.wait(0.02):
            results.append(clients[in_service[place]].send(MESSAGE))

    def more_is_sent():
        so_far = len(relay.copies)
        wait_until(lambda: len(relay.copies) > so_far + 20)

    for place, api in enumerate(old_apis):
        put_in_service(place, api)
    with ThreadPoolExecutor(2) as senders:
        sending = [senders.submit(keep_sending, place) for place in range(2)]
        try:
            site.cli("migrate")
            for worker in old_workers:
                worker.wait_for(lambda worker=worker: worker.events("attempt"))
                assert worker.stop() == 0
                site.start_worker()
            # The first goes with its senders still connected, and returns on its port. The second is relieved first.
            assert old_apis[0].stop() == 0
            site.start_api(port=old_apis[0].port)
            put_in_service(1, site.start_api())
            more_is_sent()
            assert old_apis[1].stop() == 0
            site.start_server("admin")
            assert old_admin.stop() == 0
            redis_server.stop()
            redis_server.start()
            more_is_sent()
        finally:
            enough.set()
    for sender in sending:
        sender.result()
    site.wait_until_drained()

    assert {result.state for result in results} == {"confirmed"}
    assert relay.copies_by_id() == {result.receipt.notification_id: 1 for result in results}
    assert site.count("attempts WHERE result <> 'sent'") == 0
