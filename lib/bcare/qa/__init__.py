"""Question answering for CUE: questions, answers, their correctness and their risk scores."""
