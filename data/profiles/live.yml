# Every model stage for real, on a few classroom texts with the smallest models, in minutes.
datasets: [classroom]
dataset: classroom
limit: 9
panel_size: 2
greedy_rows: 2
models: [google/flan-t5-small, HuggingFaceTB/SmolLM2-135M-Instruct, tfidf]
model: google/flan-t5-small
example_model: google/flan-t5-small
verifier: google/flan-t5-small
example_verifier: google/flan-t5-small
other_verifiers: [cross-encoder/nli-MiniLM2-L6-H768]
compact_verifiers: [compact]
entailment_model: cross-encoder/nli-MiniLM2-L6-H768
pipeline_model: cross-encoder/nli-MiniLM2-L6-H768
trump_models: []
refresh: true
resamples: 100
repeats: 10
question_sets: [classroom]
answer_model: HuggingFaceTB/SmolLM2-135M-Instruct
question_limit: 4
training_limit: 10
judge: google/flan-t5-small
question_encoder: sentence-transformers/all-MiniLM-L6-v2
label_counts: [3, 6]
label_draws: 2
cross_fit_rows: 9
