# Matrix products, memory and collectives.
