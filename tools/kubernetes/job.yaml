# One run on 2 nodes of 8 GPUs, for Kubernetes 1.31 or later: kubectl apply -f job.yaml
# Set the image, the arguments and the volume claim, which every node must be able to write to.
# For another size, change completions, parallelism and PET_NNODES together, and launcher.nproc
# with the number of GPUs. For a second job in the namespace, replace the name trainer-job throughout.

apiVersion: batch/v1
kind: Job
metadata:
  name: trainer-job
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  # A lost node makes every other pod exit 1. Their replacements resume from the last checkpoint.
  backoffLimit: 10
  podFailurePolicy:
    rules:
      - action: Ignore  # a pre-emption or a drain
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      - action: Ignore  # saved and stopped, with work left
        onExitCodes: {operator: In, values: [75]}
      - action: FailJob  # the config or an input is invalid
        onExitCodes: {operator: In, values: [2]}
  template:
    metadata:
      labels: {app: trainer-job}
    spec:
      subdomain: trainer-job
      restartPolicy: Never
      terminationGracePeriodSeconds: 300  # It must cover a step and a save.
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
      containers:
        - name: trainer
          image: trainer:latest
          args:
            - conf=llama3_8b
            - data.path=/work/tokens
            - run.dir=/work/runs/trainer-job
            - launcher.nproc=8
            - launcher.timeout=900  # Pods may start minutes apart, while they pull the image.
          env:
            - {name: PET_NNODES, value: "2"}
            - {name: PET_MASTER_ADDR, value: trainer-job-0.trainer-job}
            - name: PET_NODE_RANK
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
            - name: TRAINER_JOB_ID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}
          resources:
            limits: {nvidia.com/gpu: 8}
          volumeMounts:
            - {name: work, mountPath: /work}
            - {name: shared-memory, mountPath: /dev/shm}  # NCCL needs more than the default 64 MiB.
      volumes:
        - {name: work, persistentVolumeClaim: {claimName: work}}
        - {name: shared-memory, emptyDir: {medium: Memory}}
---
# Gives the pods their names in DNS.
apiVersion: v1
kind: Service
metadata:
  name: trainer-job
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: trainer-job}
---
# The ranks' connections are not authenticated, so only the job's own pods may open them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: trainer-job
spec:
  podSelector:
    matchLabels: {app: trainer-job}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: trainer-job}
