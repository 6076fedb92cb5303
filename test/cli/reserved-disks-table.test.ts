import assert from 'node:assert/strict';
import { renderReservedDisks } from '../../cli/reserved-disks-table.ts';

describe('the table of disks with reservations', () => {
  it("shows each disk's capacity, how much of it is reserved, and what is wrong", () => {
    const text = renderReservedDisks([
      {
        ...{
          device: '8:0',
          name: 'sda',
          state: 'pending',
          reason: 'CapacityTooHigh',
          message: 'it is slower',
        },
        ...{ capacity: { 'read-bps': 2 ** 27, 'write-iops': 400 }, reserved: 0.25, reservable: 0.8 },
        notes: ['classes differ'],
      },
    ]);
    assert.deepEqual(text.replace(/ +/g, ' ').split('\n'), [
      'DISK RESERVED STATE DISK-READ-BPS DISK-WRITE-BPS DISK-READ-IOPS DISK-WRITE-IOPS',
      'sda (8:0) 25% of at most 80% pending 128Mi - - 400',
      'sda: pending: it is slower',
      'sda: note: classes differ',
    ]);
  });

  it('is left out if there is none', () => assert.equal(renderReservedDisks([]), ''));
});
