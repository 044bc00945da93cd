"""Kew & Sennrich's study: conditions and seeds, through pre-training, fine-tuning and evaluation."""
