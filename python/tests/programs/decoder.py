"""A Hugging Face decoder, compiled in the ways that people do it."""

import sys
import warnings

import torch
import transformers

import artifactd.torch

artifactd.torch.enable(precompile=True, timeout=60)

from harness import case, main, without_cxx

PROMPT = torch.tensor([[5, 17, 99, 203, 41]])
GREEDY = {"max_new_tokens": 5, "min_new_tokens": 5, "do_sample": False, "pad_token_id": 0}


def decoder(kind="llama", **settings):
    torch.compiler.reset()
    sizes = {"vocab_size": 256, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(kind, **sizes, **settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def generate(compile, model, **options):
    model.forward = without_cxx(compile)(model.forward)
    return model.generate(PROMPT, **GREEDY, **options)


@case
def static_cache(compile):
    return generate(compile, decoder(intermediate_size=64), cache_implementation="static")


@case
def dynamic_cache(compile):
    return generate(compile, decoder(intermediate_size=64))


@case
def gpt2(compile):
    return generate(compile, decoder("gpt2", bos_token_id=1, eos_token_id=2))


@case
def compile_config(compile):
    config = transformers.CompileConfig()
    config._compile_all_devices = True
    return decoder(intermediate_size=96).generate(
        PROMPT,
        **GREEDY,
        cache_implementation="static",
        compile_config=config,
        disable_compile=compile is not torch.compile,
    )


@case
def gradient_checkpointing(compile):
    model = decoder(intermediate_size=64).train()
    with warnings.catch_warnings(action="ignore"):  # newer releases have another name for it
        model.gradient_checkpointing_enable()
    loss = without_cxx(compile)(model)(PROMPT, labels=PROMPT).loss
    loss.backward()
    return loss, model.model.embed_tokens.weight.grad


main(sys.argv[1:])
