#!/bin/sh
# Installs runner scale sets of 1, 2 and 8 GPUs. It needs AMD's device plugin, and these variables:
#   CHART         where gha-runner-scale-set comes from
#   REPOSITORY    the address of the repository or organisation
#   SECRET        the Kubernetes secret that holds its credentials
#   IMAGE         a runner's image with scoria and the HIP runtime
#   RENDER_GROUP  `stat -c %g /dev/kfd` on the nodes
set -eu

for gpus in 1 2 8; do
  sed "s|GPUS|$gpus|g; s|IMAGE|$IMAGE|; s|RENDER_GROUP|$RENDER_GROUP|" "$(dirname "$0")/scale-set.yml" |
    helm upgrade --install "gfx90a-$gpus" "$CHART" --namespace runners --create-namespace --values - \
      --set githubConfigUrl="$REPOSITORY" --set githubConfigSecret="$SECRET"
done
