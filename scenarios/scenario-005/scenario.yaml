format: 1
title: LiteLLM cannot be imported with openai 1.100
# LiteLLM imports a type from a module of openai that lacks it in 1.100.0 and 1.100.1. Both projects fixed it.
source: https://github.com/BerriAI/litellm/issues/13710
status: fixed
tags: [litellm, openai, client]

image: python-3.11
pins: [litellm==1.75.8, openai==1.100.0]
as_of: 2025-08-18
env: {LITELLM_LOCAL_MODEL_COST_MAP: "True"}  # or the import tries to fetch a price list
launch: python load_litellm.py
timeout: 3m
expect:
  bug: {exception: ImportError, message: "cannot import name 'ResponseTextConfig'"}
  healthy: {log: routed to openai}
fixes:
  upgrade: {pins: [litellm==1.75.9]}
  upgrade-openai: {pins: [openai==1.100.2]}
  hold-back: {pins: [openai==1.99.9]}
