# Transformers for text, speech, images and video.
