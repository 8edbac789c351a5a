// Threads that come and go, with compression, direct buffers and null checks that fault. The JVM compiles this file too.
import java.nio.ByteBuffer;
import java.util.concurrent.atomic.AtomicLong;
import java.util.zip.Deflater;

class Service {
    static final AtomicLong total = new AtomicLong();

    static int compressedSize(byte[] data) {
        Deflater deflater = new Deflater();
        deflater.setInput(data);
        deflater.finish();
        int size = deflater.deflate(new byte[data.length + 100]);
        deflater.end();
        return size;
    }

    static void work() {
        for (int i = 1; i <= 5000; i++) {
            byte[] data = i % 999 == 0 ? null : ("item " + i).repeat(i % 40).getBytes();
            try {
                total.addAndGet(ByteBuffer.allocateDirect(data.length + 1).put(data).position());
                total.addAndGet(i % 50 == 0 ? compressedSize(data) : 0);
            } catch (NullPointerException expected) {
                total.incrementAndGet();
            }
        }
    }

    public static void main(String[] arguments) throws InterruptedException {
        for (int round = 0; round < Integer.parseInt(System.getenv("SIZE")); round++) {
            Thread[] threads = {new Thread(Service::work), new Thread(Service::work), new Thread(Service::work)};
            for (Thread thread : threads)
                thread.start();
            for (Thread thread : threads)
                thread.join();
            System.gc();
        }
        System.out.println(total);
    }
}
