# Every model stage for real, on a few classroom texts with the smallest models, in minutes.
datasets: [classroom]
dataset: classroom
limit: 12
panel_size: 3
greedy_rows: 3
models: [google/flan-t5-small, HuggingFaceTB/SmolLM2-135M-Instruct, tfidf]
model: google/flan-t5-small
example_model: google/flan-t5-small
verifier: google/flan-t5-base
example_verifier: google/flan-t5-base
other_verifiers: [google/flan-t5-small]
compact_verifiers: [compact]
pipeline_model: cross-encoder/nli-MiniLM2-L6-H768
trump_models: []
refresh: true
resamples: 200
repeats: 20
question_sets: [classroom]
answer_model: HuggingFaceTB/SmolLM2-135M-Instruct
question_limit: 6
training_limit: 16
judge: google/flan-t5-small
question_encoder: sentence-transformers/all-MiniLM-L6-v2
label_counts: [3, 6]
label_draws: 2
cross_fit_rows: 12
