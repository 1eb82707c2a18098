add_subdirectory(emulator)
add_subdirectory(e2e)
add_subdirectory(unit)
