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
      # Kubernetes unmasks /proc only for a pod that has a user namespace of its own. That needs Kubernetes 1.33, Linux
      # 6.3, containerd 2.0 or CRI-O 1.25, and volumes whose file systems take idmapped mounts, which NFS does not.
      # Where a cluster cannot give that, drop this line, procMount and both profiles: --engine=auto then takes Landlock.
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
            - --engine=auto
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
            # On an Ubuntu node, Unconfined is still denied user namespaces. Load a profile there that has
            # `flags=(unconfined)` and the rule `userns,`, and name it: { type: Localhost, localhostProfile: NAME }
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
