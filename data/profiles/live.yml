# Every model stage for real, on a few classroom texts with the smallest models, in minutes.
datasets: [classroom]
limit: 12
models: [google/flan-t5-small, HuggingFaceTB/SmolLM2-135M-Instruct, tfidf]
model: google/flan-t5-small
verifier: google/flan-t5-base
refresh: true
resamples: 200
