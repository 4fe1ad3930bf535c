def no_roles(diff):
    if diff.resource_type == "postgresql_role":
        raise ValueError("roles are not allowed")
