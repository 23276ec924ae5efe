"""Shows whether `tonearm serve` gives a model's memory back when it is unloaded.

    python benchmarks/unloading.py
    python benchmarks/unloading.py --model kokoro

The first cycle also imports the model's libraries, which stay. The aim is that later cycles, and a
crowd of requests, leave the process within 100 MB of that.
"""

from concurrent.futures import ThreadPoolExecutor

import click
import httpx2
from fairness import prose, serving

from tonearm.catalog.published import DEFAULT_PIPER


@click.command(help=__doc__)
@click.option("--model", default=DEFAULT_PIPER, show_default=True, help="A name in the catalog.")
@click.option("--cycles", default=24, show_default=True)
@click.option("--crowd", default=200, show_default=True, help="Requests at once.")
def main(model, cycles, crowd):
    with serving() as url, httpx2.Client(base_url=url, timeout=None, trust_env=False) as http:

        def speak(seed):
            body = {"model": model, "input": prose(1, seed)}
            http.post("/v1/audio/speech", json=body).raise_for_status()

        def unload():
            while http.post(f"/v1/models/{model}/unload").status_code == 409:
                pass  # A request lets go of its model just after its reply ends.

        def show(moment):
            print(f"{moment:32}{http.get('/v1/status').json()['memory']['used'] / 1e6:6.0f} MB")

        show("At the start")
        for cycle in range(1, cycles + 1):
            speak(cycle)
            unload()
            if cycle in (1, cycles):
                show(f"After cycle {cycle}")
        with ThreadPoolExecutor(crowd) as threads:
            list(threads.map(speak, range(crowd)))
        show(f"After {crowd} requests at once")
        unload()
        show("Unloaded again")


if __name__ == "__main__":
    main()
