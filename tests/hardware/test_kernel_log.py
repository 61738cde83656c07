from reprofarm.hardware.discovery import discover
from reprofarm.hardware.health import watch_kernel_log
from tests.stand_in import make_host


def test_only_new_lines_about_the_runs_own_card_are_kept(tmp_path):
    machine = discover(make_host(tmp_path, "MI210", "MI210", nodes=False))
    kmsg = tmp_path / "dev/kmsg"
    kmsg.parent.mkdir()
    kmsg.write_text("3,1,10,-;amdgpu 0000:0a:00.0: amdgpu: an old fault\n")
    with watch_kernel_log(machine, machine.devices[:1]) as lines:
        with kmsg.open("a") as log:
            log.write("3,2,20,-;amdgpu 0000:0a:00.0: amdgpu: page fault\n DEVICE=+pci:0000:0a:00.0\n")
            log.write("3,3,30,-;amdgpu 0000:0b:00.0: amdgpu: GPU reset begin!\n6,4,40,-;veth1: renamed\n")
        assert lines() == ("amdgpu 0000:0a:00.0: amdgpu: page fault",)


def test_an_unreadable_log_gives_no_lines(tmp_path):
    machine = discover(make_host(tmp_path, "MI210", nodes=False))
    with watch_kernel_log(machine, machine.devices) as lines:
        assert lines() == ()
