# One Job per role. The image holds sandbox-run and the agent. It needs:
#   kubectl create configmap sandbox-run-roles --from-file roles.yaml
#   kubectl create secret generic agent-keys --from-literal ANTHROPIC_API_KEY=...
#   a volume claim named builder, with the checkout in work/
apiVersion: batch/v1
kind: Job
metadata:
  name: builder
spec:
  backoffLimit: 2
  podFailurePolicy:
    rules:
      # A refused policy or a missing command does not mend itself.
      - action: FailJob
        onExitCodes: { operator: In, values: [125, 126, 127] }
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      # Kubernetes unmasks /proc only for a pod that has a user namespace of its own.
      hostUsers: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
      containers:
        - name: agent
          image: registry.example.com/agents:1
          workingDir: /data/work
          command:
            - sandbox-run
            - --policy=/etc/sandbox-run/roles.yaml
            - --role=builder
            - --state-dir=/data/state
            - --report=/data/report.json
            - --
          args: [claude, -p, --permission-mode, acceptEdits, Fix the failing tests]
          envFrom:
            - secretRef: { name: agent-keys }
          # The runtime's default profiles forbid namespaces and mounts. The command gets the sandbox's own filter.
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            procMount: Unmasked
            seccompProfile: { type: Unconfined }
            appArmorProfile: { type: Unconfined }
          # The pod's own cgroup holds the limits.
          resources:
            limits: { cpu: "2", memory: 4Gi }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: roles, mountPath: /etc/sandbox-run, readOnly: true }
      volumes:
        - name: data
          persistentVolumeClaim: { claimName: builder }
        - name: roles
          configMap: { name: sandbox-run-roles }
