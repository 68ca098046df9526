# Convolutional classifiers and diffusion.
