"""Clinical text processing: sentences, tokens, assertion detection, and similarity to prompts."""
