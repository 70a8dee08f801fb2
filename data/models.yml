# The hub commits that the recorded tables were made with. `int8` marks a model that was
# measured to keep its ranking at that precision; flan-t5-small, for one, does not.
google/flan-t5-small: {revision: 0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab, causal: false}
google/flan-t5-base: {revision: 7bcac572ce56db69c1ea7c8af255c5d7c9672fc2, causal: false}
google/flan-t5-large: {revision: 0613663d0d48ea86ba8cb3d7a44f0f65dc596a2a, causal: false, int8: true}
HuggingFaceTB/SmolLM2-135M-Instruct: {revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac, causal: true}
HuggingFaceTB/SmolLM2-360M-Instruct: {revision: a10cc1512eabd3dde888204e902eca88bddb4951, causal: true}
HuggingFaceTB/SmolLM2-1.7B-Instruct: {revision: 31b70e2e869a7173562077fd711b654946d38674, causal: true}
facebook/bart-large-mnli: {revision: d7645e127eaf1aefc7862fd59a17a5aa8558b8ce, causal: false, classifier: true}
FacebookAI/roberta-base: {revision: e2da8e2f811d1448a5b465c236feacd80ffbac7b, causal: false}
sentence-transformers/all-MiniLM-L6-v2: {revision: 1110a243fdf4706b3f48f1d95db1a4f5529b4d41, causal: false}
cross-encoder/nli-MiniLM2-L6-H768: {revision: b95119ce93d3e065de6214e38cd4a97b0f2f2c6d, causal: false, classifier: true}
MoritzLaurer/deberta-v3-base-zeroshot-v2.0: {revision: 8e7e5af5983a0ddb1a5b45a38b129ab69e2258e8, causal: false, classifier: true}
MoritzLaurer/deberta-v3-large-zeroshot-v2.0: {revision: cf44676c28ba7312e5c5f8f8d2c22b3e0c9cdae2, causal: false, classifier: true}
