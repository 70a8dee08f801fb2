# The paper's models and request formats, on every test row. It has not been run at this size:
# its test puts a model of 135 million parameters in each role, on a few classroom texts.
#
# As written, the models are loaded on this machine, which takes about 140 GB of GPU memory for the
# verifier and a Hugging Face login for the gated ones. To use an endpoint instead, copy this file
# and write any language model as name@URL: see docs/endpoints.md.
models:
  - microsoft/phi-4
  - mistralai/Mistral-Small-24B-Instruct-2501
  - google/gemma-3-27b-it
model: microsoft/phi-4
verifier: meta-llama/Llama-3.3-70B-Instruct
entailment_model: microsoft/deberta-v2-xlarge-mnli
prompt_style: paper
limit: all
panel_size: 2157 # the largest test split, so the costly baselines cover every row too
max_calls: 200000 # five samples of 5,206 rows make up to 104,120 pairs for the entailment model
