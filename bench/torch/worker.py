"""An ordinary script that knows nothing of any cache. It prints its clocks at its first result."""

from __future__ import annotations

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import torch


def cpu_seconds() -> float:
    """Count this process, and the compilers that it has waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def load(name: str, cache: str) -> tuple[torch.nn.Module, Callable[[], torch.Tensor]]:
    """Return a model, and a function that runs it."""
    torch.manual_seed(0)
    if name == "encoder":
        torch.backends.mha.set_fastpath_enabled(False)  # or it is one built-in operator
        layer = torch.nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
        encoder, x = torch.nn.TransformerEncoder(layer, 2).eval(), torch.randn(4, 64, 128)
        return encoder, lambda: encoder(x)
    import transformers

    model: Any
    ids = torch.randint(1, 500, (1, 16))
    if name == "llama":
        sizes: dict[str, Any] = {"vocab_size": 512, "hidden_size": 64, "intermediate_size": 128}
        sizes |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
        config = transformers.AutoConfig.for_model("llama", **sizes)
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
    elif any(
        kind.endswith(("ForCausalLM", "LMHeadModel"))
        for kind in transformers.AutoConfig.from_pretrained(name).architectures or ()
    ):
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    else:
        model = transformers.AutoModel.from_pretrained(name)
        return model, lambda: model(ids)[0]
    options = {"max_new_tokens": 8, "min_new_tokens": 8, "do_sample": False, "pad_token_id": 0}
    implementation = {"cache_implementation": "static"} if cache == "static" else {}
    return model, lambda: model.generate(ids, **options, **implementation)


def main() -> None:
    clocks = {"imported": cpu_seconds()}
    began = time.monotonic()
    model, run = load(*sys.argv[1:])
    clocks["loaded"] = cpu_seconds()
    with torch.no_grad():
        model.forward = torch.compile(model.forward)
        result = run()
        clocks |= {"done": cpu_seconds(), "wall": time.monotonic() - began}
        counts = sys.modules["torch._dynamo.utils"].counters
        clocks |= {
            "hits": counts["inductor"]["fxgraph_cache_hit"],
            "misses": counts["inductor"]["fxgraph_cache_miss"],
            "traces": counts["stats"]["unique_graphs"],
        }
        print(json.dumps(clocks), flush=True)
        del model.forward
        torch.testing.assert_close(result, run(), atol=1e-3, rtol=1e-3 * result.is_floating_point())


if __name__ == "__main__":
    main()
