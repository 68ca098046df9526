# Decoder language models, and recommendation.
