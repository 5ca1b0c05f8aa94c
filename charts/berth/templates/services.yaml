apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" (list . "") | nindent 2 }}
spec:
  selector:
    {{- include "berth.selector" . | nindent 4 }}
  ports:
    - {name: api, port: 7420, targetPort: api, appProtocol: http}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" (list . "-gateway") | nindent 2 }}
spec:
  # In a database outage no replica is ready, and machines must keep their way in. A daemon that is
  # sent to a replica that is starting or gone dials again.
  publishNotReadyAddresses: true
  selector:
    {{- include "berth.selector" . | nindent 4 }}
  ports:
    - {name: gateway, port: 7421, targetPort: gateway}
