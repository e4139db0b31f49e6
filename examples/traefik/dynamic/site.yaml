# Every router first sets or removes each trusted attribute's header, and then names `penstock`.
# Choosing the router by API key stands in for real authentication.

http:
  routers:
    acme:
      rule: Header(`X-Api-Key`, `demo-key`)
      middlewares: [no-tenant, tenant-acme, penstock]
      service: app
    anonymous:
      rule: PathPrefix(`/`)
      priority: 1
      middlewares: [no-tenant, penstock]
      service: app

  middlewares:
    no-tenant:
      headers:
        # An empty value removes the header. Some servers read an underscore as a hyphen.
        customRequestHeaders: {X-Tenant-Id: "", X_Tenant_Id: "", X-Tenant_Id: "", X_Tenant-Id: ""}
    tenant-acme:
      headers:
        customRequestHeaders: {X-Tenant-Id: acme}

  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:8001
