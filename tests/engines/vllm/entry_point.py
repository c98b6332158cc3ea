"""Names the simulated platform. Its own module cannot, since importing that makes vLLM look for one."""


def simulated_platform():
    return "simulated_platform.SimulatedPlatform"
