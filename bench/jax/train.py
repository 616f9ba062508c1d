"""Trains a small transformer for a few steps. It knows nothing of artifactd."""

from __future__ import annotations

import json
from collections import Counter
from typing import Any

import jax
import jax.numpy as jnp

LAYERS, WIDTH, HEADS, VOCABULARY, BATCH, LENGTH, STEPS = 4, 128, 4, 512, 8, 64, 3

events: Counter[str] = Counter()
jax.monitoring.register_event_listener(lambda name, **_: events.update([name.rpartition("/")[2]]))


def initial(key: Any) -> Any:
    def dense(index: int, rows: int, columns: int) -> Any:
        return jax.random.normal(jax.random.fold_in(key, index), (rows, columns)) / rows**0.5

    shapes = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
    layers = [
        {
            name: dense(1 + 4 * layer + i, rows * WIDTH, columns * WIDTH)
            for i, (name, (rows, columns)) in enumerate(shapes.items())
        }
        for layer in range(LAYERS)
    ]
    return {"embedding": dense(0, VOCABULARY, WIDTH), "layers": layers}


def loss(weights: Any, tokens: Any) -> Any:
    x = weights["embedding"][tokens[:, :-1]]
    for layer in weights["layers"]:
        qkv = (jax.nn.standardize(x) @ layer["qkv"]).reshape(BATCH, LENGTH, 3 * HEADS, -1)
        attended = jax.nn.dot_product_attention(*jnp.split(qkv, 3, axis=2), is_causal=True)
        x += attended.reshape(x.shape) @ layer["out"]
        x += jax.nn.gelu(jax.nn.standardize(x) @ layer["up"]) @ layer["down"]
    scores = jax.nn.log_softmax(x @ weights["embedding"].T)
    return -jnp.take_along_axis(scores, tokens[:, 1:, None], axis=-1).mean()


def step(weights: Any, moments: Any, tokens: Any) -> Any:
    value, gradients = jax.value_and_grad(loss)(weights, tokens)
    moments = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g * g, moments, gradients)
    weights = jax.tree.map(
        lambda w, m, g: w - 1e-3 * g / (jnp.sqrt(m) + 1e-8), weights, moments, gradients
    )
    return weights, moments, value


def main() -> None:
    key = jax.random.key(0)
    weights = initial(key)
    moments = jax.tree.map(jnp.zeros_like, weights)
    jitted, losses = jax.jit(step, donate_argnums=(0, 1)), []
    for _ in range(STEPS):
        key, batch = jax.random.split(key)
        tokens = jax.random.randint(batch, (BATCH, LENGTH + 1), 0, VOCABULARY)
        weights, moments, value = jitted(weights, moments, tokens)
        losses.append(float(value))
    needed, hits = events["compile_requests_use_cache"], events["cache_hits"]
    print(json.dumps({"losses": losses, "executables": needed, "compiled": needed - hits}))


if __name__ == "__main__":
    main()
