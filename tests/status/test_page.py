"""The status page in headless Chromium. PLIMSOLL_SCREENSHOTS names a folder to keep pictures in."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tritonclient.http as triton

from tests.harness.devices import CPU
from tests.harness.images import file_of, picture
from tests.harness.repository import INPUT, MODEL, padded_batch, write_repository
from tests.harness.server import GIB, MIB, serve, wait_until
from tests.harness.several import interleave, limit_for_two, serve_all, standings, swap_count
from tests.server.reciter import Reciter
from tests.status.holder import memory_holder

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)><b>&amp;</b>"
SIZES = ("--max-model-len", 1024, "--max-num-batched-tokens", 128, "--kv-slab-size", "2MiB")
FAMILIES = {"a": "Llama-3.1-8B-Instruct", MARKUP: "Qwen2.5-7B-Instruct", "c" * 90: "Qwen3-8B"}

# The lowest contrast of any text with what lies behind it, as WCAG defines it.
LOWEST_CONTRAST = """() => {
  const light = (colour) => {
    const [r, g, b] = colour.match(/[\\d.]+/g).map((c) => c / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
  };
  return Math.min(...[...document.querySelectorAll("body *")]
    .filter((one) => one.checkVisibility() && one.firstChild?.data?.trim())
    .map((one) => {
      const style = getComputedStyle(one);
      const ratio = light(one.tagName === "text" ? style.fill : style.color) / light(behind(one));
      return Math.max(ratio, 1 / ratio);
    }));
}"""


def check_looks(page, name):
    backgrounds = set()
    for scheme, width in [("dark", 1280), ("dark", 320), ("light", 390), ("light", 1280)]:
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate("new Promise(requestAnimationFrame)")
        if folder := os.environ.get("PLIMSOLL_SCREENSHOTS"):
            page.screenshot(path=Path(folder) / f"{name}-{scheme}-{width}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(LOWEST_CONTRAST) >= 4.5
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
    assert page.locator("img, b").count() == 0


def legend_bytes(card, series):
    number, unit = card.locator(f"[data-row={series}] dd").inner_text().split()
    return float(number) * {"B": 1, "KiB": 1024, "MiB": MIB, "GiB": GIB}[unit]


def model_item(page, name):
    return page.locator("#models > li", has=page.get_by_role("heading", name=name, exact=True))


def say(page, model, text):
    page.get_by_role("combobox", name="Model").select_option(model)
    page.get_by_role("textbox", name="Message").fill(text)
    page.keyboard.press("Enter")
    return page.locator(".message.assistant").last


def test_it_follows_models_that_take_turns_under_load(bin_dir, tiny_checkpoint, page, expect):
    models = {name: tiny_checkpoint(family) for name, family in FAMILIES.items()}
    limit_bytes = limit_for_two(bin_dir, models, *SIZES)
    served = models | {"broken": "/no/<b>such</b>/folder"}
    with (
        serve_all(bin_dir, served, *CPU.flags, *SIZES, "--memory-limit", limit_bytes) as server,
        ThreadPoolExecutor() as pool,
    ):
        page.goto(server.url)
        expect(page.locator(".state")).to_have_text(["asleep"] * 3 + ["failed"])
        expect(model_item(page, "broken")).to_contain_text(standings(server)["broken"]["error"])

        load = pool.submit(interleave, server, models, 12, 12, (10, 300), (20, 200))
        expect(model_item(page, MARKUP)).to_contain_text(re.compile(r"[1-9]\d* running"))
        expect(page.locator("#requests")).to_contain_text(re.compile(r"[1-9]\d* waiting"))
        expect(page.locator("#tokens .figures")).to_have_text(
            re.compile("^[1-9].* tokens a second")
        )
        with memory_holder(MARKUP) as holder:
            row = page.locator("#holders tr", has_text=str(holder.pid))
            expect(row).to_contain_text(MARKUP)
            check_looks(page, "load")
        load.result()
        assert swap_count(server) >= 3

        # A page that is opened afterwards shows the load too.
        page.reload()
        expect(page.locator("#requests .figures")).to_have_text("0 running0 waiting")
        expect(page.locator("#requests")).to_contain_text(re.compile(r"up to 1\d"))
        expect(page.locator(".state")).to_have_text(
            [model["state"] for model in standings(server).values()]
        )
        card = page.locator("[data-pool=host]")
        accounts = server.pool("host")["accounts"]
        assert legend_bytes(card, "limit") == pytest.approx(limit_bytes, rel=0.005)
        assert legend_bytes(card, "weights") == pytest.approx(accounts["weights"], rel=0.005)

        def box(series):
            return card.locator(f"path[data-series={series}]").evaluate(
                "(path) => [path.getBBox().y, path.getBBox().height]"
            )

        top, height = box("program")
        pixel_bytes = limit_bytes / (top + height - box("limit")[0])
        assert height * pixel_bytes == pytest.approx(accounts["program"], rel=0.01)
        assert box("limit")[0] <= min(box("requests")[0], box("measured")[0]) < top + height

        chart = card.get_by_role("slider", name="Host memory over time")
        chart.press("Home")
        expect(chart).to_have_attribute("aria-valuetext", re.compile(r"\d s ago: .* measured"))
        assert legend_bytes(card, "weights") == 0
        chart.press("End")
        assert legend_bytes(card, "weights") > 0
    assert all(url.startswith(f"{server.url}/") for url in page.urls)


def test_the_chat_streams_stops_and_shows_errors(bin_dir, tiny_checkpoint, tmp_path, page, expect):
    def base(context_tokens):
        overrides = {"tie_word_embeddings": False, "max_position_embeddings": context_tokens}
        return tiny_checkpoint("SmolLM2-135M-Instruct", layers=1, overrides=overrides)

    template = tmp_path / "template.jinja"
    template.write_text("{% for m in messages %}{{ m.content }}{% endfor %}<|go|>")
    script = {"reply": f"<|go|>{MARKUP} naïve ☃"}
    models = {
        "broken": tmp_path / "missing",
        MARKUP: Reciter(base(8192), tmp_path / "reciter", script, template, ["<|go|>"]).folder,
        # With no script, it repeats one token until its context is full.
        "endless": Reciter(base(2**18), tmp_path / "endless", {}).folder,
    }
    flags = [*CPU.flags, "--override-generation-config", '{"temperature": 0}']
    with serve_all(bin_dir, models, *flags) as server:
        page.goto(server.url)
        expect(page.get_by_role("combobox", name="Model")).to_have_value(MARKUP)
        expect(say(page, MARKUP, MARKUP).locator(".content")).to_have_text(f"{MARKUP} naïve ☃")
        expect(page.get_by_role("button", name="Send")).to_be_enabled()

        with page.expect_request("**/completions") as sent:
            error = say(page, "broken", "Again").get_by_role("alert")
        roles = [message["role"] for message in sent.value.post_data_json["messages"]]
        assert roles == ["user", "assistant", "user"]
        expect(error).to_contain_text("`broken` could not be loaded")
        expect(page.get_by_role("textbox", name="Message")).to_have_value("Again")
        error = say(page, MARKUP, "long " * 4000).get_by_role("alert")
        expect(error).to_contain_text("maximum context length")
        check_looks(page, "chat")

        page.get_by_role("button", name="Clear").click()
        reply = say(page, "endless", "Go on")
        expect(reply.locator(".content")).not_to_be_empty()
        assert standings(server)["endless"]["running_sequences"] == 1
        page.get_by_role("button", name="Stop").click()
        expect(reply).to_contain_text("Stopped.")
        wait_until(lambda: standings(server)["endless"]["state"] == "idle", 10, server.memory)
        expect(page.get_by_role("textbox", name="Message")).to_be_focused()

        reply = say(page, "endless", "And on")
        expect(reply.locator(".content")).not_to_be_empty()
        server.request("/sleep", {})
        expect(reply).to_contain_text(re.compile("stopped it|sleep"))


@pytest.mark.parametrize("path", ["/llm", "/llm/"])
def test_it_asks_for_the_key_under_a_root_path(bin_dir, tiny_checkpoint, page, expect, path):
    flags = ["--api-key", "clé", "--root-path", "/llm", "--served-model-name", "private-name"]
    flags += [*CPU.flags, "--enable-log-requests", "--override-generation-config.max_new_tokens", 8]
    with serve(bin_dir, tiny_checkpoint("Qwen2.5-7B-Instruct"), *flags) as server:
        page.goto(server.url + path)
        expect(page.get_by_label("API key")).to_be_focused()
        page.keyboard.type("wrong\n")
        expect(page.get_by_role("alert")).to_have_text("The server refused that key.")
        check_looks(page, "key")
        page.wait_for_timeout(2500)
        assert server.log.count("status 401") == 2
        assert "private-name" not in page.content()

        page.keyboard.type("clé\n")
        expect(model_item(page, "private-name")).to_be_visible()
        page.reload()
        expect(say(page, "private-name", "Hello")).to_contain_text("longest reply")
        page.get_by_role("button", name="Forget the key").click()
        assert "private-name" not in page.content()
        page.reload()
        expect(page.get_by_label("API key")).to_be_visible()
    pattern = rf"{server.url}/llm(/|/status\?after=-?\d+|/v1/chat/completions)?"
    assert [url for url in page.urls if not re.fullmatch(pattern, url)] == []


def test_it_shows_ranks_and_then_another_server_on_the_port(
    bin_dir, tiny_checkpoint, tmp_path, page, expect
):
    flags = [*CPU.flags, "--tensor-parallel-size", 2, "--memory-limit", "100MiB"]
    with serve(bin_dir, tiny_checkpoint("Qwen3-0.6B"), *flags) as server:
        page.goto(server.url)
        expect(page.locator("#pools h2")).to_have_text(
            ["Host memory", "Rank 0: Host memory", "Rank 1: Host memory"]
        )
        rank = server.pool("rank1.host")
        weights_bytes = legend_bytes(page.locator("[data-pool='rank1.host']"), "weights")
        assert weights_bytes == pytest.approx(rank["accounts"]["weights"], rel=0.005)
        decisions = standings(server).popitem()[1]["decisions"]
        assert decisions
        expect(page.locator("#models details li")).to_have_text(decisions)
        expect(page.locator("#holders table")).to_be_visible()
        expect(page.locator("#holders")).not_to_contain_text("plimsoll-rank")
        check_looks(page, "ranks")
    expect(page.get_by_role("status")).to_contain_text("does not answer")

    write_repository(tmp_path, side=32)
    write_repository(tmp_path, "faulty", pipeline="raise ValueError('<b>no</b> pipeline')")
    flags = ["--model-repository", tmp_path, "--exit-on-error=false", "--port", server.port]
    flags += [*CPU.flags, "--allow-grpc=false", "--allow-metrics=false"]
    with serve(bin_dir, None, *flags) as server:
        expect(page.get_by_role("status")).to_have_text("Live")
        expect(page.locator("#pools h2")).to_have_text(["Host memory"])
        expect(page.locator("#models")).to_contain_text(f"{MODEL}, version 1: ready")
        expect(page.locator("#models .problem")).to_contain_text("<b>no</b> pipeline")
        expect(page.locator("#chat")).to_be_hidden()
        batch = padded_batch([file_of(picture(64, 48), "JPEG")] * 2)
        with triton.InferenceServerClient(server.http_address) as client:
            client.infer(
                MODEL, [triton.InferInput(INPUT, batch.shape, "UINT8").set_data_from_numpy(batch)]
            )
        expect(page.locator("#models")).to_contain_text("2 on the CPU")
        expect(page.locator("#samples")).to_contain_text(re.compile(r"up to (0\.|[1-9])"))
        check_looks(page, "repository")


def test_a_gpus_pool_comes_first_and_a_roomy_one_is_zoomed(bin_dir, tiny_checkpoint, page, expect):
    """The browser adds the GPU to a real server's answers, so this runs without one."""
    accounts = {"context": 262 * MIB, "kernels": 60 * MIB, "weights": 14 * GIB, "kv_cache": GIB}

    def add_gpu(route):
        report = route.fetch().json()
        figures = dict.fromkeys(report["accounts"], 0) | accounts
        gpu = {"id": "gpu0", "name": "GPU 0 (a card)", "limit_bytes": 17 * GIB, "accounts": figures}
        gpu |= {"measured_bytes": 15 * GIB, "highest_charged_bytes": 16 * GIB}
        report["memory"]["pools"].append(gpu)
        for sample in report["samples"]:
            sample["pools"]["gpu0"] = [17 * GIB, 15 * GIB, *figures.values()]
        device = {"name": gpu["name"], "free_bytes": GIB, "total_bytes": 24 * GIB, "holders": []}
        route.fulfill(json=report | {"devices": [device]})

    flags = [*CPU.flags, "--memory-limit", "2GiB"]
    with serve(bin_dir, tiny_checkpoint("Qwen3-0.6B"), *flags) as server:
        page.route("**/status*", add_gpu)
        page.goto(server.url)
        expect(page.locator("#pools h2")).to_have_text(["GPU 0 (a card)", "Host memory"])
        assert legend_bytes(page.locator("[data-pool=gpu0]"), "context") == 262 * MIB
        expect(page.locator("#holders")).to_contain_text("1 GiB of 24 GiB is free")

        host = page.locator("[data-pool=host]")
        expect(host.locator("text[data-series=limit]")).to_have_text("↑ limit 2 GiB")
        check_looks(page, "gpu")
        host.get_by_label("Zoom in").uncheck()
        expect(host.locator("path[data-series=limit]")).to_have_count(1)
        page.unroute_all(behavior="ignoreErrors")


def test_the_present_is_shown_while_the_past_is_refused(bin_dir, tiny_checkpoint, page, expect):
    with serve(bin_dir, tiny_checkpoint("Qwen3-0.6B"), *CPU.flags) as server:
        refusal = {"error": {"message": "request memory is full"}}
        page.route("**/status?after=-1", lambda route: route.fulfill(status=429, json=refusal))
        page.goto(server.url)
        expect(page.locator(".state")).to_have_text("idle")
        expect(page.locator("#tokens svg")).to_have_count(0)
        page.unroute_all(behavior="ignoreErrors")
        expect(page.locator("#tokens svg")).to_have_count(1)
