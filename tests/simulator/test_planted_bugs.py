"""The drop-in scenarios must notice a bug. Each here replaces one call that the class makes."""

import pytest

NOTHING = "int {}(void) {{ return 0; }}".format
NO_POOLS = """int snug_pool_alloc(int account, void **ptr, size_t size, int device) {
    return REAL(snug_account_alloc)(account, ptr, size, device, NULL); }"""
SHIFTED = """int snug_open_shared(void *ticket, int device, char **ptr) {
    int status = REAL(snug_open_shared)(ticket, device, ptr); *ptr += 512; return status; }"""
NO_PEERS = NOTHING("snug_torch_prepare") + NOTHING("snug_connect_peers")
NO_PEERS += "int snug_has_peer_access(void) { return 1; }"
TWO_DEVICES = {"SIMGPU_DEVICES": "2"}
BUGS = [
    ("basics.record_stream", NOTHING("snug_record_stream"), {}),
    ("basics.fraction", NOTHING("snug_account_set_fraction"), {"SNUG_LIMIT": "4GiB"}),
    ("basics.unrecorded_consumer", NOTHING("snug_torch_prepare"), {}),
    (
        "basics.two_devices",
        NO_PEERS,
        TWO_DEVICES,
    ),
    ("basics.empty_cache", NOTHING("snug_empty_cache"), {}),
    ("figures.cudnn_benchmark", NOTHING("snug_empty_cache"), {}),
    ("figures.statistics", NOTHING("snug_account_reset"), {}),
    ("figures.history", NOTHING("snug_walk"), {}),
    ("figures.profiler", "int snug_describe(void) { return 5; }", {}),
    ("graphs.replay", NO_POOLS, {}),
    ("graphs.mem_pool", NO_POOLS, {}),
    ("graphs.users_allocator", NO_POOLS, {}),
    ("graphs.freed_workspace", NOTHING("snug_pool_begin"), {}),
    ("graphs.side_stream_in_capture", NOTHING("snug_record_stream"), {}),
    ("graphs.checkpoint", NOTHING("snug_walk"), {}),
    ("processes.shared_tensors", SHIFTED, {"SNUG_LIMIT": "1GiB"}),
]


@pytest.mark.parametrize(("name", "bug", "variables"), BUGS, ids=[each[0] for each in BUGS])
def test_is_noticed(scenario, planted, name, bug, variables):
    done = scenario(name, "run", status=None, LD_PRELOAD=planted(bug), **variables)
    if done.returncode == 0:
        assert done.stdout != scenario(name, "run", **variables).stdout
    else:
        assert f"in {name.split('.')[1]}" in done.stderr or "simulated GPU" in done.stderr
