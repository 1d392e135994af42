import itertools
import json
from concurrent.futures import ThreadPoolExecutor

from dishstream.events.topics import Role, Topic
from harness.commands import read_topic


def test_records_accepted_before_api_crash_are_predicted(start_fleet, servers):
    fleet = start_fleet(*servers, roles=[Role.TEXT, Role.API])
    api, accepted_ids = fleet.get_oldest_worker(Role.API), set()
    fleet.wait_until_ready()

    def post_until_failure(client_index):
        for index in itertools.count():
            record = {"id": f"{client_index}-{index}", "item_name": "Dal"}
            if api.send_request("/v1/dishes", json.dumps(record))[0] != 202:
                return
            accepted_ids.add(record["id"])

    with ThreadPoolExecutor() as pool:
        pool.map(post_until_failure, range(4))
        try:
            fleet.wait_until(lambda: len(accepted_ids) > 100)
        finally:
            fleet.kill_worker(api)
    fleet.wait_until_processed()
    assert accepted_ids <= dict(read_topic(fleet.log, Topic.PREDICTIONS)).keys()
