# What no machine may reach, besides network.closedRanges.
ranges:
  - 0.0.0.0/8
  - 10.0.0.0/8
  - 34.118.224.0/20 # GKE's Services
  - 100.64.0.0/10 # carrier-grade NAT, which several providers use for Pods
  - 127.0.0.0/8
  - 168.63.129.16/32 # Azure's host services
  - 169.254.0.0/16 # link-local, with the clouds' metadata services
  - 172.16.0.0/12
  - 192.0.0.0/24
  - 192.168.0.0/16
  - 198.18.0.0/15
  - 224.0.0.0/3 # multicast and reserved
  - "::/8" # loopback, and IPv4 addresses mapped or behind NAT64
  - "2001::/32" # Teredo
  - "2002::/16" # 6to4
  - "fc00::/7" # private, with the clouds' metadata services
  - "fe80::/9" # link-local and site-local
  - "ff00::/8" # multicast
