"""The JSON routes, and the guard in front of everything."""

import json
import re
import select
import socket
from contextlib import ExitStack

import httpx
import pytest
from support import FIXTURES
from web.harness import PATIENCE_S, running_server
from web.test_pages import SMALL_LLAMA

import gpufabric

JOB = {"system": "dgx-h100", "model": "llama-3.1-8b"}
PLAN = {"systems": ["dgx-h100"], "model": "llama-3.1-8b"}
CLUSTER = {"source": "dgx-h100", "nodes": 2}
LOG = FIXTURES / "diagnosis" / "two_nodes.log"
PRICES = FIXTURES / "prices" / "prices.csv"
ALL_REDUCE = {"system": "dgx-h100", "op": "all_reduce", "size_bytes": "1GB"}
PAIR = {"a": "m5.24xlarge", "b": "m5n.24xlarge"}
REPLAY = {**JOB, "requests": 20, "rate": 5}

EXAMPLES = {
    "predict_collective": (ALL_REDUCE, "time_s"),
    "predict_inference": (JOB | {"tp": 2}, "tpot_s"),
    "predict_training": (JOB, "step_s"),
    "plan_inference": (PLAN | {"tpot_s": "30ms"}, "candidates"),
    "plan_training": (PLAN, "candidates"),
    "load_system": ({"system": {"gpu": "b200", "nodes": 4}}, "ladder"),
    "load_model": ({"model": SMALL_LLAMA}, "parameters"),
    "find_path": ({"system": "pcie-server", "a": 0, "b": 6}, "route"),
    "diagnose": ({"logs": [LOG.read_text()]}, "verdict"),
    "calibrate": ({"system": CLUSTER, "logs": [LOG.read_text()]}, "system"),
    "compare_instances": (PAIR | {"prices": [PRICES.read_text()]}, "premium"),
    "price_transfer": ({"size_bytes": "50TB"}, "lines"),
    "price_ownership": ({"system": "dgx-h100", "quotes": [{"node_usd": 3e5, "lifetime_years": 4}]}, "system"),
    "cheapest_inference": ({"model": "llama-3.1-8b", "provider": "lambda", "tpot_s": 0.03}, "model"),
    "cheapest_training": ({"model": "llama-3.1-8b", "provider": "lambda", "nodes": 1}, "model"),
    "simulate_traffic": ({"system": CLUSTER, "traffic": [[0, 8, 100_000, 0]]}, "makespan_s"),
    "compare_networks": ({"system": CLUSTER, "traffic": "incast", "size_bytes": 10_000}, "fastest"),
    "simulate_serving": (REPLAY | {"system": CLUSTER, "tp": 8, "pp": 2, "delay": "2ms..5ms"}, "completed"),
    "cheapest_fleet": ({"model": "llama-3.1-8b", "requests": 50, "rate": 5, "provider": "azure"}, "model"),
    "plan_fleet": (PLAN | {"requests": 50, "rate": 5, "tp": 1, "tpot_s": "50ms"}, "model"),
    "what_if/predict_collective": (ALL_REDUCE, "upgrades"),
    "what_if/predict_inference": (JOB, "upgrades"),
    "what_if/predict_training": (JOB, "upgrades"),
    "what_if/plan_inference": (PLAN, "upgrades"),
    "what_if/plan_training": (PLAN | {"tp": 1}, "upgrades"),
}


def test_every_route_answers_as_its_openapi_describes(http):
    described = http.get("/openapi.json").json()
    assert set(described["paths"]) == {"/api/names", *(f"/api/{name}" for name in EXAMPLES)}
    for name, (arguments, field) in EXAMPLES.items():
        response = http.post(f"/api/{name}", json=arguments)
        assert response.status_code == 200, (name, response.text)
        assert response.json()[field], name
        schema = described["paths"][f"/api/{name}"]["post"]["responses"]["200"]["content"]["application/json"]
        result = described["components"]["schemas"][schema["schema"]["$ref"].rpartition("/")[2]]
        assert set(response.json()) == set(result["properties"]), name
    assert "pcie-server" in http.get("/api/names").json()["systems"]


def test_a_route_gives_what_the_library_gives(http):
    system = gpufabric.load_system("dgx-h100", nodes=2)
    expected = gpufabric.predict_inference(system, "llama-3.1-70b", tp=8, pp=2).to_dict()
    arguments = {"system": CLUSTER, "model": "llama-3.1-70b", "tp": 8, "pp": 2}
    assert http.post("/api/predict_inference", json=arguments).json() == expected


def test_a_route_simulates_beside_another_tenant(http):
    arguments = {"system": "fat-tree-128", "traffic": "permutation", "background": "tenant", "node_stride": 2}
    expected_s = gpufabric.simulate_traffic(**arguments).makespan_s
    assert http.post("/api/simulate_traffic", json=arguments).json()["makespan_s"] == expected_s


@pytest.mark.parametrize(
    ("name", "arguments", "field", "words"),
    [
        ("predict_inference", JOB | {"tpp": 2}, "tpp", "Did you mean"),
        ("predict_inference", JOB | {"tp": 0}, "tp", "1"),
        ("predict_inference", {"system": "dgx-h100"}, "model", "required"),
        ("predict_inference", JOB | {"fidelity": "packet"}, "fidelity", "analytic"),
        ("predict_inference", JOB | {"system": {"gpu": "b200", "nodes": 100_000}}, "system", "at most"),
        ("plan_inference", PLAN | {"systems": ["dgx-h100"] * 9}, "systems", "8"),
        ("simulate_serving", REPLAY | {"requests": 10**6}, "requests", "at most"),
        ("simulate_traffic", {"system": CLUSTER | {"nodes": 100}, "traffic": "incast"}, "system", "512"),
        (
            "simulate_traffic",
            {"system": CLUSTER, "traffic": "incast", "max_packet_hops": 1},
            "max_packet_hops",
            "",
        ),
        ("predict_collective", [], None, "JSON object"),
    ],
)
def test_bad_input_gets_a_422_that_names_its_field(http, name, arguments, field, words):
    response = http.post(f"/api/{name}", json=arguments)
    assert (response.status_code, response.json()["field"]) == (422, field)
    assert words in response.json()["detail"]


@pytest.mark.parametrize(
    ("name", "arguments", "field", "content"),
    [
        ("load_system", {}, "system", 'gpu = "h100-sxm"\n'),
        ("plan_inference", PLAN, "systems", 'gpu = "h100-sxm"\n'),
        ("load_model", {}, "model", json.dumps(SMALL_LLAMA)),
        ("predict_inference", JOB, "speculation", json.dumps(SMALL_LLAMA | {"vocab_size": 128256})),
        ("diagnose", {}, "logs", [LOG.read_text()]),
        ("calibrate", {"system": CLUSTER}, "logs", [LOG.read_text()]),
        ("compare_instances", PAIR, "prices", [PRICES.read_text()]),
        ("simulate_traffic", {"system": CLUSTER}, "traffic", "src,dst,bytes\n0,8,1000\n"),
        ("simulate_serving", REPLAY, "requests", "arrival_s,input_len,output_len\n0,10,5\n1,10,5\n"),
    ],
)
def test_a_files_text_is_read_and_its_path_is_not(http, tmp_path, name, arguments, field, content):
    listed, path = isinstance(content, list), tmp_path / "input.json"
    path.write_text(content[0] if listed else content)
    assert http.post(f"/api/{name}", json=arguments | {field: content}).status_code == 200
    by_path = [str(path)] if listed else str(path)
    assert http.post(f"/api/{name}", json=arguments | {field: by_path}).status_code == 422


def test_a_delay_cannot_name_a_file(http, tmp_path):
    (path := tmp_path / "delays.csv").write_text("delay_ms\n1\n3\n")
    response = http.post("/api/simulate_serving", json=REPLAY | {"delay": str(path)})
    assert (response.status_code, response.json()["field"]) == (422, "delay")


@pytest.mark.parametrize(
    ("kind", "name"), [("system", "local"), ("system", "-"), ("model", "-"), ("model", "someone/some-model")]
)
def test_this_machine_standard_input_and_the_hub_are_only_unknown_names(http, kind, name):
    assert f"Unknown {kind}" in http.post(f"/api/load_{kind}", json={kind: name}).json()["detail"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "other.test"}, 400),
        ({"Host": "127.0.0.1.other.test"}, 400),
        ({"Host": "localhost:9"}, 200),
        ({"Host": "[::1]:9"}, 200),
        ({"Host": "GPU-box:9", "Origin": "http://gpu-box:9"}, 200),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:9", "Origin": "http://localhost:10"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
    ],
)
def test_host_and_origin_are_checked(http, headers, status):
    assert [http.get(path, headers=headers).status_code for path in ("/ring", "/api/names")] == [status] * 2


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("localhost", "http://localhost", 101),
        ("localhost", "http://a.test", 403),
        ("a.test", "http://a.test", 403),
    ],
)
def test_the_websocket_is_checked_too(http, host, origin, status):
    headers = {
        "Host": host,
        "Origin": origin,
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "A" * 22 + "==",
    }
    with http.stream("GET", "/_nicegui_ws/socket.io/?EIO=4&transport=websocket", headers=headers) as response:
        assert response.status_code == status


@pytest.mark.parametrize(
    ("method", "path", "status", "words"),
    [
        ("GET", "/api/what_if/plan_training", 405, "takes a POST"),
        ("POST", "/api/names", 405, "takes a GET"),
        ("POST", "/api/plan_inferense", 404, "Did you mean plan_inference"),
        ("GET", "/api", 404, "Choose from"),
    ],
)
def test_a_wrong_method_or_name_gets_json(http, method, path, status, words):
    response = http.request(method, path)
    assert response.status_code == status
    assert words in response.json()["detail"]


def _send_without_waiting(server, name, arguments):
    body = json.dumps(arguments)
    connection = socket.create_connection(("127.0.0.1", httpx.URL(server.url).port))
    head = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    connection.sendall(f"POST /api/{name} HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
    return connection


def test_a_quick_request_overtakes_long_searches(server, http):
    search = {"systems": [{"source": "gb200-nvl72", "nodes": 4608}] * 2, "model": "deepseek-v3"}
    with ExitStack() as stack:
        waiting = [
            stack.enter_context(_send_without_waiting(server, "what_if/plan_training", search))
            for _ in range(8)
        ]
        for _ in range(3):
            assert http.post("/api/load_model", json={"model": "llama-3.1-8b"}).status_code == 200
        assert select.select(waiting, [], [], 0)[0] == []


def test_work_stops_when_its_caller_goes(server, http):
    """Otherwise the last request would wait for a hundred long simulations."""
    long_run = {"system": "fat-tree-128", "traffic": "permutation", "size_bytes": "500MB"}
    with ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(_send_without_waiting(server, "simulate_traffic", long_run))
        assert http.get("/api/names").status_code == 200
    assert http.post("/api/simulate_traffic", json=EXAMPLES["simulate_traffic"][0]).status_code == 200


def test_bodies_are_limited(http):
    assert http.post("/api/load_system", json={"system": "x" * 2**22}).status_code == 413
    assert http.post("/api/load_system", content=iter([b"{}"])).status_code == 411


def test_pages_cannot_be_framed_and_no_docs_page_is_served(http):
    assert "frame-ancestors 'none'" in http.get("/").headers["Content-Security-Policy"]
    assert [http.get(path).status_code for path in ("/docs", "/redoc")] == [404, 404]


def test_a_busy_port_gets_one_clear_message(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = cli("explore", "--port", taken.getsockname()[1], status=2)
    assert "already in use" in refused.err
    assert "--port" in refused.err


def test_ctrl_c_stops_it_in_mid_simulation_and_leaves_nothing(tmp_path):
    with running_server(tmp_path) as server:
        assert server.url.startswith("http://127.0.0.1:")
        long_run = {"system": "fat-tree-128", "traffic": "permutation", "size_bytes": "500MB"}
        with httpx.Client(base_url=server.url, timeout=PATIENCE_S, trust_env=False) as client:
            assert client.get("/").status_code == 200
            with pytest.raises(httpx.ReadTimeout):
                client.post("/api/simulate_traffic", json=long_run, timeout=2)
        assert server.interrupt() in (0, 130)
        assert not re.search("Traceback|ERROR|Warning", server.output())
    assert list(tmp_path.iterdir()) == []
