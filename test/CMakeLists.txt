add_subdirectory(emulator)
add_subdirectory(e2e)
add_subdirectory(fuzz)
add_subdirectory(unit)
