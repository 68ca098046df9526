# Values for the chart gha-runner-scale-set, of the Actions Runner Controller. scale-sets.sh fills in the capitals.
runnerScaleSetName: linux.rocm.gpu.gfx90a.GPUS
template:
  spec:
    securityContext:
      supplementalGroups: [RENDER_GROUP]
    initContainers:
      # The lock folder is the node's, so a quarantine outlasts the pod. Kubernetes makes it for root alone.
      - name: open-locks
        image: &image IMAGE
        command: [chmod, "1777", /var/tmp/scoria-locks]
        securityContext: { runAsUser: 0 }
        volumeMounts: &mounts
          - { name: locks, mountPath: /var/tmp/scoria-locks }
      # A runner takes one job, and does not ask for it until its GPUs have passed.
      - name: gate
        image: *image
        command: [scoria, doctor, --expect-gpus, "GPUS"]
        resources: &gpus
          limits: { amd.com/gpu: GPUS }
        volumeMounts: *mounts
    containers:
      - name: runner
        image: *image
        command: [/home/runner/run.sh]
        resources: *gpus
        volumeMounts: *mounts
    volumes:
      - name: locks
        hostPath: { path: /var/tmp/scoria-locks, type: DirectoryOrCreate }
