def unaligned_faces(*a):
    return []
